"""The code that every script carries below its marker line.

The modules are joined into one namespace, in the order of `script.bundle.SECTIONS`. So
top-level names are unique across them, and siblings are imported only as
``from .module import name``. A script leaves out their imports of NumPy and of `lazy`, and
gets both names from load_tvm(): it must start, and explain itself, on a machine that lacks them.
"""
