"""Cuts in a Relax module. They are made on TVM's own objects, however it is stored."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...frontend.extract.adapter import (
    bindings_of,
    dims_of,
    graphs_of,
    is_well_formed,
    kind,
    name_of,
    operator,
    type_of,
)
from ...model.graph import Input


@dataclass(frozen=True)
class Outline:
    """What it takes to propose a cut, for a process that has no TVM."""

    function: str | None
    """The Relax function that is cut."""
    bindings: int
    others: tuple[str, ...]
    """The module's other Relax functions."""
    all_bindings: int
    is_sound: bool
    """Whether the module is well-formed. If so, a cut must leave it so."""


@dataclass(frozen=True)
class Cut:
    """Whatever nothing uses afterwards goes too."""

    result: int | None = None
    """The number of the binding that the function returns from now on."""
    inputs: tuple[int, ...] = ()
    """The bindings that become parameters."""
    without: str | None = None
    """Another function."""


def outline_of(module: Any, function: str | None) -> Outline:
    """A module that is never run is cut in main, or else in its longest function."""
    sizes = {
        str(var.name_hint): len(list(bindings_of(each)))
        for var, each in graphs_of(module)
    }
    function = function or max(
        sizes, key=lambda n: (n == "main", sizes[n]), default=None
    )
    others = tuple(name for name in sizes if name != function)
    count = sizes.get(function or "", 0)
    return Outline(function, count, others, sum(sizes.values()), is_well_formed(module))


def cuts_of(outline: Outline) -> Iterator[Cut]:
    """The boldest first."""
    count = outline.bindings
    places = [count // 8, count // 4, count // 2, count * 3 // 4, count * 7 // 8]
    places = [place for place in dict.fromkeys(places) if place < count - 1]
    yield from (Cut(result=place) for place in places)
    yield from (Cut(inputs=(*range(place),)) for place in reversed(places) if place)
    for number in reversed(range(count - 1)):
        yield from (Cut(result=number), Cut(inputs=(number,)))
    yield from (Cut(without=name) for name in outline.others)
    if outline.function:
        yield Cut()


def after_the_cut(
    module: Any, outline: Outline, cut: Cut, inputs: tuple[Input, ...] | None
) -> tuple[Any, tuple[Input, ...] | None] | None:
    """The module, and its inputs unless it is never run. None if the cut doesn't fit."""
    # A cast or a parameter that looks unused may be what gives a dynamic size its value.
    for keeps_sizes in (False, True):
        draft = _Draft(module[outline.function], inputs)
        if not draft.make(cut):
            return None
        changed = module.clone()
        changed[outline.function] = draft.finished(keeps_sizes)
        _drop_functions(changed, str(outline.function), cut.without)
        if is_well_formed(changed) or (keeps_sizes and not outline.is_sound):
            return changed, draft.inputs()
    return None


class _Draft:
    def __init__(self, function: Any, inputs: tuple[Input, ...] | None) -> None:
        self.function, self.is_run = function, inputs is not None
        self.params, self.result = list(function.params), function.body.body
        self.values = dict(zip(self.params, inputs or (), strict=False))
        self.bindings = list(bindings_of(function))
        self.replacements: dict[Any, Any] = {}
        """A variable of a dataflow block can be neither a parameter nor a result."""

    def make(self, cut: Cut) -> bool:
        if cut.result is not None:
            binding = self.bindings[cut.result]
            if kind(type_of(binding.var)) != "TensorType":
                return False
            self.result = binding.var
            self._replace(binding.var)
        chosen = [self.bindings[number] for number in cut.inputs]
        made = [binding for binding in chosen if self._make_input(binding)]
        self.bindings = [each for each in self.bindings if not _is_among(each, made)]
        return bool(made or not cut.inputs)

    def inputs(self) -> tuple[Input, ...] | None:
        return tuple(self.values[each] for each in self.params) if self.is_run else None

    def finished(self, keeps_sizes: bool) -> Any:
        from tvm import relax

        needed, used = self._needed(keeps_sizes)
        self.params = [
            each
            for each in self.params
            if each in used or (keeps_sizes and _fixed_shape(each) is None)
        ]
        blocks = [
            type(block)([self._rebound(b) for b in block.bindings if b.var in needed])
            for block in self.function.body.blocks
        ]
        body = relax.SeqExpr([each for each in blocks if each.bindings], self.result)
        params = [self.replacements.get(each, each) for each in self.params]
        old = self.function.without_attr("num_input")
        function = relax.Function(
            params, body, type_of(self.result), old.is_pure, old.attrs
        )
        return _with_replacements(function, self.replacements)

    def _replace(self, var: Any) -> None:
        from tvm import relax

        self.replacements[var] = relax.Var(name_of(var), type_of(var))

    def _rebound(self, binding: Any) -> Any:
        from tvm import relax

        if (var := self.replacements.get(binding.var)) is None:
            return binding
        if kind(binding) == "MatchCast":
            return relax.MatchCast(var, binding.value, type_of(var))
        return relax.VarBinding(var, binding.value)

    def _make_input(self, binding: Any) -> bool:
        """To be run, it needs values, and only floats can safely be made up."""
        var, ty = binding.var, type_of(binding.var)
        if kind(ty) != "TensorType" or "alloc" in (operator(binding.value) or ""):
            return False
        if self.is_run:
            if (shape := _fixed_shape(var)) is None or "float" not in str(ty.dtype):
                return False
            values = np.random.default_rng(len(self.values)).uniform(-1, 1, shape)
            self.values[var] = np.asarray(values).astype(str(ty.dtype))
        self.params.append(var)
        self._replace(var)
        return True

    def _needed(self, keeps_sizes: bool) -> tuple[set[Any], set[Any]]:
        """The variables of the bindings that stay, and all that anything reads."""
        from tvm import relax

        needed, used = set(), set(relax.analysis.free_vars(self.result))
        for binding in reversed(self.bindings):
            is_a_cast = keeps_sizes and kind(binding) == "MatchCast"
            if binding.var in used or is_a_cast or _has_an_effect(binding, used):
                needed.add(binding.var)
                used.update(relax.analysis.free_vars(binding.value))
        return needed, used


def _is_among(binding: Any, bindings: list[Any]) -> bool:
    return any(binding.same_as(each) for each in bindings)


def _has_an_effect(binding: Any, used: set[Any]) -> bool:
    """Late in a pipeline a kernel gives nothing, and writes to its last argument."""
    ty, call = type_of(binding.var), binding.value
    if kind(ty) != "TupleType" or ty.fields or kind(call) != "Call":
        return False
    return kind(call.op) != "GlobalVar" or not call.args or call.args[-1] in used


def _fixed_shape(var: Any) -> list[int] | None:
    dims = dims_of(type_of(var))
    if dims is None or any(kind(dim) != "IntImm" for dim in dims):
        return None
    return [int(dim) for dim in dims]


def _with_replacements(function: Any, replacements: dict[Any, Any]) -> Any:
    from tvm import relax

    @relax.expr_functor.mutator
    class Replacer(relax.PyExprMutator):  # type: ignore[misc]
        def visit_var_(self, var: Any) -> Any:
            return replacements.get(var, var)

        def visit_dataflow_var_(self, var: Any) -> Any:
            return replacements.get(var, var)

    return Replacer().visit_expr(function)


def _drop_functions(module: Any, own: str, without: str | None) -> None:
    """A public Relax function is used from outside."""
    from tvm import relax

    graphs = {str(var.name_hint): function for var, function in graphs_of(module)}
    public = (name for name, each in graphs.items() if "global_symbol" in each.attrs)
    kept = [own, *(name for name in public if name not in (own, without))]
    for name in kept:  # which grows
        if name in graphs:
            called = relax.analysis.all_global_vars(graphs[name])
            kept += {str(var.name_hint) for var in called} - {*kept}
    for var in module.get_global_vars():
        if var.name_hint not in kept:
            del module[var]
