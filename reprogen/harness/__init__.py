"""The code that every script carries below its marker line.

The modules are joined into one namespace, in the order of `script.bundle.SECTIONS`. So
top-level names are unique across them, and siblings are imported only as
``from .module import name``. TVM is imported inside functions: a script must start, and
explain itself, on a machine that lacks it.
"""
