"""A kernel's identity: its text with every name that doesn't matter taken out."""

from __future__ import annotations

import ast
import hashlib
import re
import zlib

from ...model.graph import Graph
from .syntax import SCALAR_TYPE, callee, dotted, functions_in

# Attributes that record where a kernel sat in its module, not what it computes.
_BOOKKEEPING = {"op_pattern", "global_symbol"}


# What TVM 0.25 and 0.26 print as calls.
_OPERATORS: dict[str, ast.operator] = {
    "shift_left": ast.LShift(),
    "shift_right": ast.RShift(),
    "bitwise_and": ast.BitAnd(),
    "bitwise_or": ast.BitOr(),
    "bitwise_xor": ast.BitXor(),
}


def func_hash(kernel: str) -> str:
    return hashlib.sha256(normalised(kernel).encode()).hexdigest()[:16]


def module_hash(text: str) -> str:
    """Of a Relax module's TVMScript or JSON, whatever its layout."""
    return hashlib.sha256("".join(text.split()).encode()).hexdigest()[:16]


def outline_hash(kernel: str) -> str:
    """The same for two kernels that differ only in names and numbers, such as sizes."""
    outline = re.sub(r"(?<= )\d[\d.e+-]*(?= )", "0", normalised(kernel))
    return hashlib.sha256(outline.encode()).hexdigest()[:16]


def checksum(kernel: str) -> int:
    """What a script computes of its own KERNEL, to notice an edit."""
    return zlib.crc32(re.sub(r"(?m)(^|\s)#.*|\s", "", kernel).encode())


def normalised(kernel: str) -> str:
    """The same for two kernels that differ only in names, comments and layout."""
    if Graph(kernel).is_json:  # a module's script holds that in a kernel's place
        return "".join(kernel.split())
    tree = ast.parse(kernel)
    functions = {node.name: f"f{i}" for i, node in enumerate(functions_in(tree))}
    for function in functions_in(tree):  # TVM 0.25 puts scalars last, later ones don't
        function.args.args.sort(key=_is_scalar)
    parts: list[str] = []
    _Normaliser(functions, parts).visit(tree)
    return " ".join(parts)


def _is_scalar(arg: ast.arg) -> bool:
    return bool(SCALAR_TYPE.fullmatch(dotted(arg.annotation or arg)[len("T.") :]))


class _Normaliser:
    """Writes a tree out as tokens. Unlike `ast.dump`, the same on every Python."""

    def __init__(self, functions: dict[str, str], parts: list[str]) -> None:
        self.functions, self.parts = functions, parts
        self.names: dict[str, str] = {}
        self.bound = 0

    def bind(self, name: str) -> None:
        self.bound += 1
        self.names[name] = f"v{self.bound}"

    def visit(self, node: ast.AST) -> None:
        add = self.parts.append
        if isinstance(node, ast.Call) and callee(node) in _OPERATORS:
            node = ast.BinOp(node.args[0], _OPERATORS[callee(node)], node.args[1])
        elif isinstance(node, ast.Call) and callee(node) == "bitwise_not":
            node = ast.UnaryOp(ast.Invert(), node.args[0])
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                self.bind(node.id)
            add(self.names.get(node.id, node.id))
        elif isinstance(node, ast.Constant):
            add(ascii(node.value))
        elif isinstance(node, ast.Attribute):
            self.visit(node.value)
            own = isinstance(node.value, ast.Name) and node.value.id == "Module"
            add("." + (self.functions.get(node.attr, node.attr) if own else node.attr))
        elif isinstance(node, ast.Expr) and callee(node.value) == "func_attr":
            self.attributes(node.value)
        elif not (isinstance(node, ast.keyword) and node.arg == "private"):
            add(f"({type(node).__name__}")
            if isinstance(node, ast.arg):
                self.bind(node.arg)
            elif isinstance(node, ast.keyword):
                add(str(node.arg))
            for field, value in ast.iter_fields(node):
                children = value if isinstance(value, list) else [value]
                if field == "orelse" and children:
                    add("else")
                for child in children:
                    if isinstance(child, ast.AST) and field != "ctx":
                        self.visit(child)
            add(")")

    def attributes(self, call: ast.AST) -> None:
        for table in (n for n in ast.iter_child_nodes(call) if isinstance(n, ast.Dict)):
            for key, value in zip(table.keys, table.values, strict=True):
                if key and getattr(key, "value", None) not in _BOOKKEEPING:
                    self.visit(key)
                    self.visit(value)
