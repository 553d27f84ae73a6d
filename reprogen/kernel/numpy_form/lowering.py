"""A kernel's statements in what NumPy has, or the reason why that can't be."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from ..ir.dtypes import numpy_has
from ..ir.expr import ONE, Buffer, Expr, binary, load, make, parts_of, rewritten
from ..ir.tree import (
    Allocation,
    Assertion,
    Block,
    Branch,
    Kernel,
    Loop,
    Repeat,
    Statement,
    Store,
    expressions_read,
    unused_name,
    walk,
    with_changed_parts,
)
from .spelling import identifier


class UntranslatableError(Exception):
    """Its text names the construct that has no NumPy form."""


def lowered(kernel: Kernel) -> tuple[Statement, ...]:
    """With no block or assertion, with NumPy's own operations, and with harmless names."""
    statements = list(walk(kernel.body))
    taken = {*kernel.names, *kernel.sizes}
    taken |= {each.name for each in statements if isinstance(each, Loop)}
    taken |= {each.buffer.name for each in statements if isinstance(each, Allocation)}
    body = _plain(kernel.body, taken)
    for dtype in sorted(kernel.dtypes):
        if not numpy_has(dtype):
            raise UntranslatableError(f"the type {dtype}")

    @functools.cache
    def own(buffer: Buffer) -> Buffer:
        shape = [rewritten(extent, change) for extent in _kept(buffer, buffer.shape)]
        return replace(buffer, name=identifier(buffer.name), shape=tuple(shape))

    def change(part: Expr) -> Expr:
        if part.op == "load":
            return load(own(part.value), _kept(part.value, part.args))
        return _in_numpy(part)

    return with_changed_parts(body, change, own)


def _kept(buffer: Buffer, items: Sequence[Expr]) -> list[Expr]:
    """Of one item for each axis. The kernel's own buffers lose their axes of size 1."""
    pairs = zip(items, buffer.shape, strict=True)
    return [item for item, extent in pairs if buffer.is_argument or extent is not ONE]


def _plain(statements: Sequence[Statement], taken: set[str]) -> tuple[Statement, ...]:
    found: list[Statement] = []
    for each in statements:
        if isinstance(each, Assertion):  # the inputs are chosen to keep it
            continue
        _refuse_the_unknown(each)
        if isinstance(each, Block):
            found += _plain(each.body, taken)
        elif isinstance(each, Loop):
            found.append(
                replace(each, name=identifier(each.name), body=_plain(each.body, taken))
            )
        elif isinstance(each, Branch):
            test = each.test
            stores = (inner for inner in walk([each]) if isinstance(inner, Store))
            if any(store.target.value in test.buffers for store in stores):
                # As a mask, it would be worked out anew for each of those stores.
                taken.add(name := unused_name("test", taken))
                test = load(copy := Buffer(name, test.dtype, ()), [])
                found += [Allocation(copy), Store(test, each.test)]
            found.append(
                Branch(test, _plain(each.body, taken), _plain(each.otherwise, taken))
            )
        elif isinstance(each, Repeat):
            found.append(Repeat(each.test, _plain(each.body, taken)))
        else:
            found.append(each)
    return tuple(found)


def _refuse_the_unknown(statement: Statement) -> None:
    if isinstance(statement, Allocation) and statement.is_shared:
        raise UntranslatableError("memory that threads share")
    for part in reversed(parts_of(*expressions_read(statement))):  # outermost first
        if part.op == "opaque":
            raise UntranslatableError(part.value)


def _in_numpy(part: Expr) -> Expr:
    match part.op, part.args:
        case "var" | "size" | "scalar", _:
            return make(part.op, part.dtype, value=identifier(part.value))
        case "axis", (binding, _, _):
            return binding
        case "//" | "%", (a, b) if part.is_float:
            floor = make("floor", part.dtype, [binary("/", a, b)])
            return floor if part.op == "//" else binary("-", a, binary("*", floor, b))
        case "truncdiv" | "fmod", (a, b) if _never_negative(a, b):
            return binary("//" if part.op == "truncdiv" else "%", a, b)
        case "truncdiv", (a, b):  # it rounds towards zero
            return binary("//", binary("-", a, binary("fmod", a, b)), b)
        case "popcount", _ if not part.dtype.startswith("uint"):
            raise UntranslatableError("T.popcount of a signed integer")
        case "popcount", args:
            return make("cast", part.dtype, [make("popcount", "object", args)])
    return part


def _never_negative(*values: Expr) -> bool:
    return all(
        part.op in ("var", "size", "+", "*", "//", "%")
        or (part.op == "const" and part.value >= 0)
        for part in parts_of(*values)
    )
