"""The parts of a PrimFunc's syntax tree, however a TVM version spells them."""

from __future__ import annotations

import ast
import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass

SCALAR_TYPE = re.compile(r"(u?int|b?float)\d+(_\w+)?|bool")
_USED_BY_KERNELS = ("min", "max", "range", "T", "I", "Module")


def callee(node: ast.AST) -> str:
    """The dotted name that a call calls, without the leading ``T.``; else empty."""
    return dotted(node.func).removeprefix("T.") if isinstance(node, ast.Call) else ""


def dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"


def elements(node: ast.expr) -> list[ast.expr]:
    return list(node.elts) if isinstance(node, ast.Tuple | ast.List) else [node]


def names_in(*nodes: ast.AST) -> list[str]:
    """The variables that the nodes mention, in reading order."""
    found: dict[str, None] = {}

    def visit(node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            found[node.id] = None
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.Call) and child is node.func):
                visit(child)

    for node in nodes:
        visit(node)
    return list(found)


def expression(formula: object) -> ast.expr:
    return ast.parse(str(formula), mode="eval").body


def is_in_module(tree: ast.Module) -> bool:
    """Whether the kernel comes with functions that it calls."""
    return entry_of(tree) not in tree.body


def as_printed(node: ast.AST) -> str:
    """As `ast.unparse`, with the printer's double quotes."""
    # Python 3.10 alone puts the names that a statement binds in brackets.
    text = re.sub(
        r"(?m)^( *(?:for )?)\(([\w, ]+)\)(?= in | = )", r"\1\2", ast.unparse(node)
    )
    return re.sub(r"'([\w.]*)'", r'"\1"', text)


def declared(statement: ast.stmt) -> dict[str, str]:
    """The variables of ``n, m = T.int64(), T.int32()``, with their types."""
    if not isinstance(statement, ast.Assign):
        return {}
    values = elements(statement.value)
    if not all(
        isinstance(value, ast.Call)
        and not value.args
        and SCALAR_TYPE.fullmatch(callee(value))
        for value in values
    ):
        return {}
    targets = elements(statement.targets[0])
    return {dotted(t): callee(v) for t, v in zip(targets, values, strict=False)}


@dataclass(frozen=True)
class Param:
    """A buffer if it has a shape; else a scalar, or a pointer of dtype ``handle``."""

    name: str
    dtype: str
    shape: list[ast.expr] | None
    rest: list[ast.expr | ast.keyword]
    """A buffer's further arguments, or the annotation of anything else."""


def buffer_param(name: str, args: list[ast.expr], keywords: list[ast.keyword]) -> Param:
    """From the arguments of ``T.Buffer`` or one of its kin."""
    named = {each.arg: each.value for each in keywords}
    shape = args[0] if args else named.get("shape", ast.Tuple([]))
    dtype = args[1] if len(args) > 1 else named.get("dtype", ast.Constant("float32"))
    rest = [
        (
            ast.keyword(k.arg, _unquoted(k.value))
            if k.arg in ("strides", "elem_offset")
            else k
        )
        for k in keywords
        if k.arg not in ("shape", "dtype")
    ]
    spelled = str(dtype.value) if isinstance(dtype, ast.Constant) else "handle"
    return Param(name, spelled, elements(_unquoted(shape)), [*args[2:], *rest])


def _unquoted(node: ast.expr) -> ast.expr:
    """TVM 0.26 and 0.27 quote a size whose variables aren't defined yet."""
    if isinstance(node, ast.Tuple | ast.List):
        return ast.Tuple([_unquoted(each) for each in node.elts], ast.Load())
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return expression(node.value)
    return node


@dataclass(frozen=True)
class Function:
    node: ast.FunctionDef
    params: list[Param]
    sizes: dict[str, str]
    """The variables that the buffers' shapes, strides and offsets define."""
    attrs: ast.stmt | None
    body: list[ast.stmt]
    """The statements that say nothing about the signature."""

    @property
    def attribute_names(self) -> frozenset[str]:
        nodes = ast.walk(self.attrs) if self.attrs else ()
        keys = (
            key for node in nodes if isinstance(node, ast.Dict) for key in node.keys
        )
        return frozenset(str(getattr(key, "value", "")) for key in keys)


def read_function(node: ast.FunctionDef) -> Function:
    handles = {arg.arg for arg in node.args.args}
    matches = {}
    for statement in node.body:
        call = getattr(statement, "value", None)
        if isinstance(statement, ast.Assign) and isinstance(call, ast.Call):
            if callee(call) == "match_buffer" and dotted(call.args[0]) in handles:
                param = buffer_param(
                    dotted(statement.targets[0]), call.args[1:], call.keywords
                )
                matches[dotted(call.args[0])] = statement, param
    params = []
    for arg in node.args.args:
        annotation = arg.annotation or expression("T.handle")
        if arg.arg in matches:
            params.append(matches[arg.arg][1])
        elif isinstance(annotation, ast.Call) and callee(annotation) == "Buffer":
            params.append(buffer_param(arg.arg, annotation.args, annotation.keywords))
        else:
            dtype = dotted(annotation).removeprefix("T.")
            dtype = dtype if SCALAR_TYPE.fullmatch(dtype) else "handle"
            params.append(Param(arg.arg, dtype, None, [annotation]))
    used = [
        name
        for param in params
        if param.shape is not None
        for name in names_in(*param.shape, *param.rest)
        if name not in handles and name not in ("T", "Axis")
    ]
    sizes, attrs, body = dict.fromkeys(used, "int64"), None, []
    binders = [statement for statement, _ in matches.values()]
    for statement in node.body:
        types = declared(statement)
        if types.keys() & sizes.keys():
            sizes.update(types)
        elif isinstance(statement, ast.Expr) and callee(statement.value) == "func_attr":
            attrs = statement
        elif statement not in binders:
            body.append(statement)
    return Function(node, params, sizes, attrs, body)


def functions_in(tree: ast.Module) -> list[ast.FunctionDef]:
    """The PrimFuncs of a kernel: one, or the members of a module."""
    members = [
        n for top in tree.body if isinstance(top, ast.ClassDef) for n in top.body
    ]
    return [
        node for node in [*tree.body, *members] if isinstance(node, ast.FunctionDef)
    ]


def entry_of(tree: ast.Module) -> ast.FunctionDef:
    """The kernel proper. In a module, its helpers come before it."""
    return functions_in(tree)[-1]


def substitute(size: ast.expr, value_of: Callable[[str], object]) -> ast.expr:
    """A copy of a size with each variable replaced, and ``T.int64(4)`` written as 4."""

    class Substitute(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            value = value_of(node.id)
            return value if isinstance(value, ast.expr) else expression(value)

        def visit_Call(self, node: ast.Call) -> ast.expr:
            args = [self.visit(arg) for arg in node.args]
            literal = SCALAR_TYPE.fullmatch(callee(node)) and args
            return args[0] if literal else ast.Call(node.func, args, [])

    return Substitute().visit(expression(ast.unparse(size)))  # type: ignore[no-any-return]


def identifier(name: str) -> str:
    """`name` as a Python name that hides nothing that a kernel or a formula uses."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", name)
    reserved = keyword.iskeyword(name) or name in _USED_BY_KERNELS
    return f"v_{name}" if reserved or not name.isidentifier() else name
