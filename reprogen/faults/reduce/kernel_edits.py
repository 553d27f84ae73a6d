"""Reduction passes. Each yields smaller versions of a kernel's text, the boldest first."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeGuard

from ...kernel.editing import kernel_text
from ...kernel.text.syntax import (
    SCALAR_TYPE,
    callee,
    declared,
    dotted,
    elements,
    entry_of,
    expression,
    functions_in,
    names_in,
)

_Edit = Callable[[], None]
"""Changes a tree in place."""

_ACCESS_SETS = ("reads", "writes")
_BLOCK_NOTES = (*_ACCESS_SETS, "sblock_attr")
_NOTES = (*_BLOCK_NOTES, "func_attr")
# Their first argument is a type or a condition, which can't stand for the value.
_FIRST_IS_NO_VALUE = ("Cast", "Select", "if_then_else", "reinterpret")
_WITH_EXTENTS = (
    "Buffer",
    "match_buffer",
    "sblock_alloc_buffer",
    "grid",
    "range",
    "thread_binding",
)


def _each(kernel: str, edits: Callable[[ast.Module], Iterator[_Edit]]) -> Iterator[str]:
    """Applies each of the edits alone, to a fresh tree."""
    for index in range(len(list(edits(ast.parse(kernel))))):
        tree = ast.parse(kernel)
        list(edits(tree))[index]()
        if _tidy(tree):
            yield kernel_text(tree)


def _bodies(tree: ast.AST) -> list[list[ast.stmt]]:
    nodes = [
        node
        for node in ast.walk(tree)
        if not isinstance(node, ast.Module | ast.ClassDef)
    ]
    return [
        body
        for node in nodes
        for field in ("body", "orelse")
        if isinstance(body := getattr(node, field, None), list) and body
    ]


def _is_note(statement: ast.stmt, kinds: tuple[str, ...] = _NOTES) -> bool:
    return isinstance(statement, ast.Expr) and callee(statement.value) in kinds


def _is_store(node: ast.AST) -> TypeGuard[ast.Assign]:
    return isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript)


def _works(statement: ast.stmt) -> bool:
    """Whether it does something, rather than naming something."""
    return _is_store(statement) or (
        isinstance(statement, ast.For | ast.If | ast.While | ast.With | ast.Expr)
        and not _is_note(statement)
    )


def _tidy(tree: ast.Module) -> bool:
    """Drop what nothing uses. A buffer that lost its writer or its reader becomes a parameter."""
    function = entry_of(tree)
    emptied = any(getattr(node, "body", None) == [] for node in ast.walk(tree))
    if emptied or not all(any(map(_works, body)) for body in _bodies(function)):
        return False
    while True:
        count = len(function.body)
        _tidy_definitions(function)
        if len(function.body) == count:
            break
    function.body.sort(key=lambda statement: not _is_preamble(statement))
    used = names_in(*function.body)
    function.args.args = [arg for arg in function.args.args if arg.arg in used]
    for top in (node for node in tree.body if isinstance(node, ast.ClassDef)):
        text = ast.unparse(top)
        top.body = [
            f
            for f in functions_in(tree)
            if f is function or f"Module.{f.name}(" in text
        ]
    return bool(function.args.args)


def _tidy_definitions(function: ast.FunctionDef) -> None:
    """One round of it. To drop a definition may leave another unused."""
    assignments = [s for s in function.body if isinstance(s, ast.Assign)]
    for statement in assignments:
        name, call = dotted(statement.targets[0]), statement.value
        if name == "?":  # a store, or several names at once
            continue
        others = [s for s in function.body if s is not statement]
        if name not in names_in(*others):
            function.body.remove(statement)
        elif isinstance(call, ast.Call) and callee(call) == "sblock_alloc_buffer":
            if not call.keywords and not _written_and_read(name, others):
                handle, rest = f"var_{name}", ", ".join(map(ast.unparse, call.args))
                function.args.args.append(ast.arg(handle, expression("T.handle")))
                statement.value = expression(f"T.match_buffer({handle}, {rest})")


def _is_preamble(statement: ast.stmt) -> bool:
    is_match = callee(getattr(statement, "value", statement)) == "match_buffer"
    return is_match or _is_note(statement) or bool(declared(statement))


def _written_and_read(name: str, statements: list[ast.stmt]) -> bool:
    stores = [node for s in statements for node in ast.walk(s) if _is_store(node)]
    own = [dotted(store.targets[0].value) == name for store in stores]  # type: ignore[attr-defined]
    reads = (
        dotted(load.value) == name
        for store, mine in zip(stores, own, strict=True)
        if not mine
        for load in (n for n in ast.walk(store) if isinstance(n, ast.Subscript))
    )
    return any(own) and any(reads)


def drop_notes(kernel: str) -> Iterator[str]:
    """Read and write sets, which TVM infers, and attributes."""

    def drop(tree: ast.Module, kinds: tuple[str, ...]) -> None:
        for body in _bodies(tree):
            body[:] = [s for s in body if not _is_note(s, kinds)]

    def edits(tree: ast.Module) -> Iterator[_Edit]:
        for kinds in (_NOTES, _BLOCK_NOTES, _ACCESS_SETS):
            yield partial(drop, tree, kinds)

    return _each(kernel, edits)


def drop_statements(kernel: str) -> Iterator[str]:
    """All but one of a body's statements, then half of them, then each one."""

    def drop(body: list[ast.stmt], group: list[ast.stmt]) -> None:
        body[:] = [s for s in body if s not in group]

    def take_arm(body: list[ast.stmt], branch: ast.If, arm: list[ast.stmt]) -> None:
        index = body.index(branch)
        body[index : index + 1] = arm

    def edits(tree: ast.Module) -> Iterator[_Edit]:
        for body in _bodies(tree):
            # Without its init a sum is wrong whatever the compiler does.
            work = [
                s
                for s in body
                if _works(s) and "T.init()" not in ast.unparse(s).partition("\n")[0]
            ]
            groups: list[list[ast.stmt]] = []
            if len(work) > 2:
                groups += [[s for s in work if s is not kept] for kept in work]
            if len(work) > 3:
                half = len(work) // 2
                groups += [work[:half], work[half:]]
            groups += [[statement] for statement in reversed(work)]
            for group in groups:
                yield partial(drop, body, group)
            for branch in (s for s in work if isinstance(s, ast.If)):
                for arm in filter(None, (branch.body, branch.orelse)):
                    yield partial(take_arm, body, branch, arm)

    return _each(kernel, edits)


def simplify_expressions(kernel: str) -> Iterator[str]:
    """A stored value, or a part of it, gives way to one of its operands."""

    def operands(node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.BinOp):
            return [node.left, node.right]
        if isinstance(node, ast.Call) and not SCALAR_TYPE.fullmatch(callee(node)):
            return node.args[1:] if callee(node) in _FIRST_IS_NO_VALUE else node.args
        return [node.operand] if isinstance(node, ast.UnaryOp) else []

    def swap(store: ast.Assign, old: ast.expr, new: ast.expr) -> None:
        class Swap(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                return new if node is old else self.generic_visit(node)

        store.value = Swap().visit(store.value)  # type: ignore[assignment]

    def edits(tree: ast.Module) -> Iterator[_Edit]:
        for store in (s for body in _bodies(tree) for s in body if _is_store(s)):
            target = ast.unparse(store.targets[0])
            pending = [store.value]
            for node in pending:
                pending += operands(node)
                reduces = target in ast.unparse(node)
                for operand in operands(node):
                    # A reduction stays one, and gets something new to reduce.
                    text = ast.unparse(operand)
                    if (target in text) == reduces and text != target:
                        yield partial(swap, store, node, operand)

    return _each(kernel, edits)


def shrink_extents(kernel: str) -> Iterator[str]:
    """One size, wherever it stands; or several by one factor, so that their ratios hold."""
    shapes = [
        dim
        for node in ast.walk(ast.parse(kernel))
        if isinstance(node, ast.Call) and callee(node) in _WITH_EXTENTS
        for arg in node.args
        for dim in elements(arg)
    ]
    numbers = {value for dim in shapes for _, value in _integers(dim)}
    sizes = sorted(numbers - {0, 1}, reverse=True)
    changes = [
        {size: size // factor for size in sizes if size % factor == 0}
        for factor in (64, 8, 2)
    ]
    changes += [
        {size: new}
        for size in sizes
        for new in dict.fromkeys([1, 2, 3, 4, size // 8, size // 2, size // 2 + 1])
        if 0 < new < size
    ]

    def apply(tree: ast.Module, change: dict[int, int]) -> None:
        for node, value in _integers(tree):
            node.value = change.get(value, value)

    def edits(tree: ast.Module) -> Iterator[_Edit]:
        return (partial(apply, tree, change) for change in changes if change)

    return _each(kernel, edits)


def _integers(tree: ast.AST) -> Iterator[tuple[ast.Constant, int]]:
    """Each integer literal, with its value."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and type(node.value) is int:
            yield node, node.value


KERNEL_PASSES = [drop_notes, drop_statements, shrink_extents, simplify_expressions]
