"""A TIRx kernel's thread ids as loops over threads: a first step of reading it."""

from __future__ import annotations

import ast

from ..text.syntax import callee, dotted, elements

_ENTRY = "tirx.device_entry"
# Each id within a block, from a thread's number in it; and how many threads one step of it spans.
_WITHIN_A_BLOCK = {
    "thread_id": ("{}", 1),
    "warp_id": ("{} // 32", 32),
    "warpgroup_id": ("{} // 128", 128),
    "lane_id": ("{} % 32", None),
    "warp_id_in_wg": ("{} // 32 % 4", None),
    "thread_id_in_wg": ("{} % 128", None),
}


def turn_ids_into_loops(function: ast.FunctionDef) -> bool:
    """Whether it is a TIRx kernel. An id that can't be worked out stays, and so is opaque."""
    if not _has_entry(function.body):
        return False
    atomics = _AtomicsAsSums()
    atomics.visit(function)
    # Loops over threads are taken to keep apart, and those with atomics don't.
    loop = "serial" if atomics.has_found else "thread_binding"
    function.body = _body(function.body, loop)
    return True


class _AtomicsAsSums(ast.NodeTransformer):
    """With one thread at a time, an atomic add whose result is unused is a plain one."""

    has_found = False

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        match node.value:
            case ast.Call(
                args=[ast.Call(ast.Attribute(buffer, "ptr_to"), [ast.List(at)]), term]
            ):
                place = ast.unparse(ast.Subscript(buffer, ast.Tuple(at)))
            case ast.Call(
                args=[ast.Call(ast.Attribute(_, "address_of"), [element]), term]
            ):
                place = ast.unparse(element)
            case _:
                return node
        if not callee(node.value).endswith("atomic_add"):
            return node
        self.has_found = True
        return ast.parse(f"{place} = {place} + ({ast.unparse(term)})").body[0]


def _has_entry(statements: list[ast.stmt]) -> bool:
    return any(
        _is_entry(node) or _has_entry(getattr(node, "body", [])) for node in statements
    )


def _is_entry(node: ast.stmt) -> bool:
    call = node.items[0].context_expr if isinstance(node, ast.With) else None
    call = node.value if isinstance(node, ast.Expr) else call
    if call and callee(call) == "attr":
        return any(getattr(each, "value", None) == _ENTRY for each in ast.walk(call))
    return bool(call and callee(call) == "device_entry")


def _body(statements: list[ast.stmt], loop: str) -> list[ast.stmt]:
    for number, node in enumerate(statements):
        before, later = statements[:number], statements[number + 1 :]
        if _is_entry(node) and isinstance(node, ast.With):
            return [*before, *_on_threads(node.body, loop), *_body(later, loop)]
        if _is_entry(node):
            return [*before, *_on_threads(later, loop)]
    return statements


def _on_threads(body: list[ast.stmt], loop_kind: str) -> list[ast.stmt]:
    ids = {callee(node.value): node for node in body if isinstance(node, ast.Assign)}
    loops: list[tuple[str, str]] = []
    named: list[ast.stmt] = []
    done: list[ast.stmt] = []
    if (blocks := ids.get("cta_id")) and (axes := _axes(blocks)):
        loops, done = axes, [blocks]

    widest = (
        k for k, (_, span) in _WITHIN_A_BLOCK.items() if span and _axes(ids.get(k))
    )
    if kind := next(widest, None):
        axes, span = _axes(ids[kind]), _WITHIN_A_BLOCK[kind][1]
        thread = "0"
        for name, extent in reversed(axes):
            thread = name if thread == "0" else f"({thread}) * ({extent}) + {name}"
        loops, done = [*loops, *reversed(axes)], [*done, ids[kind]]
        if span != 1:
            rest = ids.get("lane_id" if span == 32 else "thread_id_in_wg")
            name = dotted(rest.targets[0]) if rest else "thread_within"
            loops.append((name, str(span)))
            done += [rest] if rest else []
            thread = f"({thread}) * {span} + {name}"
        for other, (formula, _) in _WITHIN_A_BLOCK.items():
            node = ids.get(other)
            if node and node not in done and isinstance(node.targets[0], ast.Name):
                named += ast.parse(
                    f"{node.targets[0].id} = {formula.format(f'({thread})')}"
                ).body
                done.append(node)

    # What comes before the first id may define its extent.
    first = min(map(body.index, done), default=0)
    inside = [*named, *(node for node in body[first:] if node not in done)]
    for name, extent in reversed(loops):
        [loop] = ast.parse(f"for {name} in T.{loop_kind}({extent}): pass").body
        assert isinstance(loop, ast.For)
        loop.body, inside = inside or loop.body, [loop]
    return [*body[:first], *inside]


def _axes(node: ast.Assign | None) -> list[tuple[str, str]]:
    """The names that it defines, each with its extent; none if TVM is left to infer those."""
    if not node or not isinstance(node.value, ast.Call) or not node.value.args:
        return []
    names, extents = elements(node.targets[0]), node.value.args[0]
    if not isinstance(extents, ast.List) or len(extents.elts) != len(names):
        return []
    return [
        (dotted(n), ast.unparse(e)) for n, e in zip(names, extents.elts, strict=True)
    ]
