"""Reduction passes. Each yields smaller versions of a kernel's text, the boldest first."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from ..analysis.flow import loads_in
from ..tir.editing import kernel_text
from ..tir.syntax import (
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

_NOTES = ("reads", "writes", "sblock_attr", "func_attr")


def _each(
    kernel: str, edits: Callable[[ast.Module], Iterator[Callable[[], object]]]
) -> Iterator[str]:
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


def _is_note(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and callee(statement.value) in _NOTES


def _works(statement: ast.stmt) -> bool:
    """Whether it does something, rather than naming something."""
    stores = isinstance(statement, ast.Assign) and isinstance(
        statement.targets[0], ast.Subscript
    )
    return stores or (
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
        for statement in [
            s for s in function.body if isinstance(s, ast.Assign) and not _works(s)
        ]:
            name, others = dotted(statement.targets[0]), [
                s for s in function.body if s is not statement
            ]
            if name == "?":
                continue
            if name not in names_in(*others):
                function.body.remove(statement)
            elif callee(statement.value) == "sblock_alloc_buffer" and isinstance(
                call := statement.value, ast.Call
            ):
                if not call.keywords and not _written_and_read(name, others):
                    rest = ", ".join(map(ast.unparse, call.args))
                    function.args.args.append(
                        ast.arg(f"var_{name}", expression("T.handle"))
                    )
                    statement.value = expression(f"T.match_buffer(var_{name}, {rest})")
        if len(function.body) == count:
            break
    function.body.sort(
        key=lambda s: not (
            _is_note(s)
            or declared(s)
            or callee(getattr(s, "value", s)) == "match_buffer"
        )
    )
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


def _written_and_read(name: str, statements: list[ast.stmt]) -> bool:
    stores = [
        n
        for s in statements
        for n in ast.walk(s)
        if isinstance(n, ast.Assign) and isinstance(n.targets[0], ast.Subscript)
    ]
    own = [dotted(store.targets[0].value) == name for store in stores]  # type: ignore[attr-defined]
    reads = (
        dotted(load.value) == name
        for store, mine in zip(stores, own, strict=True)
        if not mine
        for load in loads_in(store)
    )
    return any(own) and any(reads)


def drop_notes(kernel: str) -> Iterator[str]:
    """Read and write sets, which TVM infers, and attributes."""

    def edits(tree: ast.Module) -> Iterator[Callable[[], object]]:
        def drop(kinds: tuple[str, ...]) -> None:
            for body in _bodies(tree):
                body[:] = [s for s in body if not (_is_note(s) and callee(s.value) in kinds)]  # type: ignore[attr-defined]

        yield from (
            lambda kinds=kinds: drop(kinds)
            for kinds in (_NOTES, _NOTES[:3], _NOTES[:2])
        )

    return _each(kernel, edits)


def drop_statements(kernel: str) -> Iterator[str]:
    """All but one of a body's statements, then half of them, then each one."""

    def edits(tree: ast.Module) -> Iterator[Callable[[], object]]:
        for body in _bodies(tree):
            # Without its init a sum is wrong whatever the compiler does.
            work = [
                s
                for s in body
                if _works(s) and "T.init()" not in ast.unparse(s).partition("\n")[0]
            ]
            half = len(work) // 2
            groups = (
                [[s for s in work if s is not kept] for kept in work]
                if len(work) > 2
                else []
            )
            groups += [work[:half], work[half:]] if len(work) > 3 else []
            for group in groups + [[statement] for statement in reversed(work)]:
                yield lambda body=body, group=group: body.__setitem__(slice(None), [s for s in body if s not in group])  # type: ignore[misc]
            for branch in (s for s in work if isinstance(s, ast.If)):
                for kept in filter(None, (branch.body, branch.orelse)):
                    place = slice(body.index(branch), body.index(branch) + 1)
                    yield lambda body=body, place=place, kept=kept: body.__setitem__(place, kept)  # type: ignore[misc]

    return _each(kernel, edits)


def simplify_expressions(kernel: str) -> Iterator[str]:
    """A stored value, or a part of it, gives way to one of its operands."""

    def operands(node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.BinOp):
            return [node.left, node.right]
        if isinstance(node, ast.Call) and not SCALAR_TYPE.fullmatch(callee(node)):
            return node.args[
                callee(node) in ("Cast", "Select", "if_then_else", "reinterpret") :
            ]
        return [node.operand] if isinstance(node, ast.UnaryOp) else []

    def swap(store: ast.Assign, old: ast.expr, new: ast.expr) -> None:
        class Swap(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                return new if node is old else self.generic_visit(node)

        store.value = Swap().visit(store.value)  # type: ignore[assignment]

    def edits(tree: ast.Module) -> Iterator[Callable[[], object]]:
        for store in (
            s
            for body in _bodies(tree)
            for s in body
            if isinstance(s, ast.Assign) and _works(s)
        ):
            target = ast.unparse(store.targets[0])
            pending = [store.value]
            for node in pending:
                pending += operands(node)
                for operand in operands(node):
                    # A reduction stays one, and gets something new to reduce.
                    if (target in ast.unparse(node)) == (
                        target in ast.unparse(operand)
                    ) and ast.unparse(operand) != target:
                        yield lambda store=store, node=node, operand=operand: swap(store, node, operand)  # type: ignore[misc]

    return _each(kernel, edits)


def shrink_extents(kernel: str) -> Iterator[str]:
    """One size, wherever it stands; or several by one factor, so that their ratios hold."""
    shapes = [
        dim
        for node in ast.walk(ast.parse(kernel))
        if isinstance(node, ast.Call)
        and callee(node)
        in (
            "Buffer",
            "match_buffer",
            "sblock_alloc_buffer",
            "grid",
            "range",
            "thread_binding",
        )
        for arg in node.args
        for dim in elements(arg)
    ]
    sizes = sorted(
        {
            n.value
            for dim in shapes
            for n in ast.walk(dim)
            if isinstance(n, ast.Constant) and type(n.value) is int
        }
        - {0, 1},
        reverse=True,
    )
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

    def edits(tree: ast.Module) -> Iterator[Callable[[], object]]:
        def apply(change: dict[int, int]) -> None:
            for node in ast.walk(tree):
                if isinstance(node, ast.Constant) and type(node.value) is int:
                    node.value = change.get(node.value, node.value)

        yield from (lambda change=change: apply(change) for change in changes if change)

    return _each(kernel, edits)


KERNEL_PASSES = [drop_notes, drop_statements, shrink_extents, simplify_expressions]
