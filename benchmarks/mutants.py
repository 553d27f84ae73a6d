"""Miscompiles made to order: a kernel's text with one fault put in."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from reprogen.kernel.text.syntax import callee, dotted, elements, expression

Fault = Callable[[], None]


def mutants(kernel: str) -> Iterator[tuple[str, str]]:
    """For each kind of fault that fits the kernel: its name, and the faulty text."""
    for kind, places in _KINDS.items():
        tree = ast.parse(kernel)
        if faults := list(places(tree)):
            faults[-1]()
            yield kind, ast.unparse(ast.fix_missing_locations(tree)) + "\n"


def replacing_schedule(kernel: str) -> str:
    """A stored schedule that swaps the kernel for this one."""
    return (
        "def schedule(sch):\n"
        f"    func = tvm.script.from_source({kernel!r})\n"
        '    return s_tir.Schedule(func.with_attr("global_symbol", "main"))\n'
    )


def _is_one(node: ast.expr) -> bool:
    return ast.unparse(node) in ("1", "T.int64(1)")


def _setter(items: list[ast.expr], index: int, text: str) -> Fault:
    return lambda: items.__setitem__(index, expression(text))


def _dropped_tail(tree: ast.AST) -> Iterator[Fault]:
    """The innermost loop of a nest stops one short; a sum's, if there is one."""
    nests = [
        n for n in ast.walk(tree) if isinstance(n, ast.For) and callee(n.iter) == "grid"
    ]
    for nest in sorted(nests, key=lambda n: "T.init()" in ast.unparse(n)):
        assert isinstance(nest.iter, ast.Call)
        extents = nest.iter.args
        for index in [i for i, extent in enumerate(extents) if not _is_one(extent)][
            -1:
        ]:
            yield _setter(extents, index, f"{ast.unparse(extents[index])} - 1")


def _stores(tree: ast.AST) -> Iterator[ast.Assign]:
    return (
        n
        for n in ast.walk(tree)
        if isinstance(n, ast.Assign) and isinstance(n.targets[0], ast.Subscript)
    )


def _off_by_one(tree: ast.AST) -> Iterator[Fault]:
    """A load's last index is one too low, held at 0."""
    for store in _stores(tree):
        target = store.targets[0]
        for load in (n for n in ast.walk(store.value) if isinstance(n, ast.Subscript)):
            assert isinstance(target, ast.Subscript)
            indices = elements(load.slice)
            if (
                dotted(load.value) != dotted(target.value)
                and len(indices) > 1
                and isinstance(indices[-1], ast.Name)
            ):
                assert isinstance(load.slice, ast.Tuple)
                yield _setter(load.slice.elts, -1, f"T.max({indices[-1].id} - 1, 0)")


def _missing_init(tree: ast.AST) -> Iterator[Fault]:
    for block in (n for n in ast.walk(tree) if isinstance(n, ast.With)):
        for init in (
            n
            for n in block.body
            if isinstance(n, ast.With) and callee(n.items[0].context_expr) == "init"
        ):
            yield lambda body=block.body, init=init: body.remove(init)  # type: ignore[misc]


def _swapped_operands(tree: ast.AST) -> Iterator[Fault]:
    """Of a subtraction or division of values, or of the branches of a choice."""

    def swap(node: ast.BinOp | ast.Call) -> None:
        if isinstance(node, ast.BinOp):
            node.left, node.right = node.right, node.left
        else:
            node.args[1], node.args[2] = node.args[2], node.args[1]

    for store in _stores(tree):
        for node in ast.walk(store.value):
            arithmetic = isinstance(node, ast.BinOp) and isinstance(
                node.op, ast.Sub | ast.Div
            )
            on_values = arithmetic and (
                "[" in ast.unparse(node) or "float" in ast.unparse(node)
            )
            if isinstance(node, ast.BinOp | ast.Call) and (
                on_values or callee(node) == "Select"
            ):
                yield lambda node=node: swap(node)  # type: ignore[misc]


_KINDS = {
    "dropped tail": _dropped_tail,
    "off-by-one index": _off_by_one,
    "missing init": _missing_init,
    "swapped operands": _swapped_operands,
}
