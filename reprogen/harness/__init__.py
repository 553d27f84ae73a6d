"""The code that every generated script carries below its marker line.

Modules are joined into one namespace, so top-level names are unique across them, and
siblings are imported only as ``from .module import name``. TVM is imported inside
functions: a script must start, and explain itself, on a machine that lacks it.
"""
