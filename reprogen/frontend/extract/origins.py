"""Which nodes of an imported model each kernel came from.

TVM keeps no such record. But its passes keep a binding's variable until FuseOps, and after
that a value can be known again by what it is computed from.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from .adapter import bindings_of, is_variable, kind, operands_of, operator

_MOST_SOURCES = 12


@dataclass(frozen=True)
class Origin:
    module: Any
    """As the frontend gave it."""
    nodes: Sequence[tuple[str, Any]]
    """In the model's order: a node's name, and what the frontend made of an output."""


def variables_of(function: Any, values: Sequence[Any]) -> list[Any]:
    """For each of a frontend's expressions, the variable that it is bound to, or None."""
    bound = {}
    for binding in bindings_of(function):
        bound[_id(binding.value)] = bound[_id(binding.var)] = binding.var
    return [
        bound.get(_id(each)) if hasattr(each, "__chandle__") else None
        for each in values
    ]


def kernel_sources(
    origin: Origin, legalised: Any, fused: Any | None
) -> dict[str, tuple[str, ...]]:
    """By kernel. `legalised` is the module that FuseOps got, and `fused` what it gave."""
    nodes = origin.nodes
    found = variables_of(origin.module["main"], [value for _, value in nodes])
    numbers = {
        _id(var): n for n, var in reversed([*enumerate(found)]) if var is not None
    }
    bindings = list(bindings_of(legalised["main"]))
    # A step on the way to a node's output belongs to that node too.
    for binding in reversed(bindings):
        if _id(binding.var) in numbers:
            for each in filter(is_variable, operands_of(binding.value)):
                numbers.setdefault(_id(each), numbers[_id(binding.var)])
    identities = _Identities()
    makers: dict[int, set[int]] = defaultdict(set)
    for binding, [identity] in identities.through(legalised, legalised["main"]):
        if _id(binding.var) in numbers:
            makers[identity].add(numbers[_id(binding.var)])
    final = legalised if fused is None else fused
    sources: dict[str, set[int]] = defaultdict(set)
    for binding, inner in identities.through(final, final["main"]):
        if name := _callee(binding.value):
            sources[name].update(*(makers[identity] for identity in inner))
    return {
        name: _shortened([nodes[n][0] for n in sorted(each)])
        for name, each in sources.items()
    }


class _Identities:
    """Gives one number to values that are computed in one way, in whichever module."""

    def __init__(self) -> None:
        self.numbers: dict[Hashable, int] = {}

    def through(
        self, module: Any, function: Any, known: dict[int, int] | None = None
    ) -> list[tuple[Any, list[int]]]:
        """Each binding, with its value's number or those in the fused function it calls."""
        known = {} if known is None else known
        found = []
        for binding in bindings_of(function):
            value = binding.value
            if kind(value) == "Call" and _is_fused(module, value.op):
                inner = module[value.op]
                own = {
                    _id(param): self._of(arg, known)
                    for param, arg in zip(inner.params, value.args, strict=True)
                }
                numbers = [n for _, ns in self.through(module, inner, own) for n in ns]
                known[_id(binding.var)] = self._of(inner.body.body, own)
            else:
                numbers = [self._of(value, known)]
                known[_id(binding.var)] = numbers[0]
            found.append((binding, numbers))
        return found

    def _of(self, value: Any, known: dict[int, int]) -> int:
        key: Hashable
        if _id(value) in known:
            return known[_id(value)]
        if is_variable(value):
            key = str(value)
        elif kind(value) == "TupleGetItem":
            whole = self._of(value.tuple_value, known)
            parts: Any = list(self.numbers)[whole]
            if parts[0] == "Tuple":
                return int(parts[1 + value.index])
            key = value.index, whole
        else:
            operands = (self._of(each, known) for each in operands_of(value))
            key = _callee(value) or operator(value) or kind(value), *operands
        return self.numbers.setdefault(key, len(self.numbers))


def _id(node: Any) -> int:
    return int(node.__chandle__())


def _is_fused(module: Any, callee: Any) -> bool:
    return kind(callee) == "GlobalVar" and "Primitive" in module[callee].attrs


def _callee(value: Any) -> str | None:
    if kind(value) != "Call":
        return None
    target = value.args[0] if operator(value) and value.args else value.op
    return str(target.name_hint) if kind(target) == "GlobalVar" else None


def _shortened(names: list[str]) -> tuple[str, ...]:
    names = list(dict.fromkeys(names))
    if len(names) > _MOST_SOURCES:
        names[_MOST_SOURCES - 1 :] = [f"and {len(names) - _MOST_SOURCES + 1} more"]
    return tuple(names)
