"""Every node that TVM's frontend refuses, from one import that carries on past each."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ...frontend.extract.adapter import dims_of, kind, type_of
from ..frameworks.framework import (
    Operator,
    SourceModel,
    is_constant,
    is_numeric,
    producers_in,
)
from ..frameworks.value_store import ValueStore

Site = tuple[object, ...]
"""Where a failure arose. Unlike its text, that is the same in a smaller model."""
A_CRASH: Site = ("crash",)


def site_of(error: BaseException) -> Site:
    last = traceback.extract_tb(error.__traceback__)[-1]
    return type(error).__name__, last.filename, last.lineno


def where_it_fails(attempt: Callable[[], object]) -> Site | None:
    try:
        attempt()
    except Exception as error:
        return site_of(error)
    return None


@dataclass(frozen=True)
class Refusal:
    operator: Operator
    site: Site
    lacking: str | None = None
    """The operator that has no converter: this one, or one in its branches."""
    causes: tuple[Operator, ...] = ()
    """Nodes that gave its inputs a wrong type or shape. With right ones it imports."""

    @property
    def name(self) -> str:
        return self.lacking or self.operator.name


@dataclass
class ImportWalk:
    model: SourceModel
    values: ValueStore
    fatal: set[int]
    """The numbers of the operators on which the frontend is known to crash."""
    on_operator: Callable[[int | None], None]
    """It hears which one the frontend is at, should that crash."""
    refusals: list[Refusal] = field(default_factory=list)
    replaced: set[Operator] = field(default_factory=set)
    """Those whose outputs are the framework's, or are missing."""
    outside: Site | None = None
    """Of a failure in no node, as on an input's type."""

    def __post_init__(self) -> None:
        operators = self.model.operators
        self.frontend = self.model.reimport()
        self.numbers = {each: number for number, each in enumerate(operators)}
        self.producers = producers_in(self.model)
        self.of_sizes_alone: set[str] = set()
        """The values that follow from shapes and constants, as a frontend likes to know."""
        self.after_a_refusal: set[str] = set()
        """The values that follow from one of the framework's."""

    def run(self) -> None:
        try:
            self.frontend.run(self._visit)
        except Exception as error:
            if not self.refusals:  # else it may be for want of their outputs
                self.outside = site_of(error)
                self._note_what_it_lacks()

    def _note_what_it_lacks(self) -> None:
        """That much can be told without converting anything."""
        for each in self.model.operators:
            if site := where_it_fails(functools.partial(self.frontend.check, each)):
                self.refusals.append(Refusal(each, site, each.name))

    def _visit(self, operator: Operator, convert: Callable[[], None]) -> None:
        if all(map(self._is_known, operator.inputs)):
            if not self.model.is_random(operator, self.values):
                self.of_sizes_alone.update(operator.outputs)
        converts = self._converts(operator, convert)
        self.on_operator(None)
        if not converts:
            self.replaced.add(operator)
            lacking_values = operator.outputs
        elif self.after_a_refusal.isdisjoint(operator.inputs):
            return
        else:  # our sizes may be what the frontend couldn't follow
            lacking_values = [*filter(self._has_lost_its_shape, operator.outputs)]
        self.after_a_refusal.update(operator.outputs)
        for name in lacking_values:
            self._put_the_frameworks(name, operator)

    def _is_known(self, name: str) -> bool:
        expression = self.frontend.made(name)
        is_a_size = kind(type_of(expression)) in ("ShapeType", "PrimType")
        return name in self.of_sizes_alone or is_a_size or is_constant(expression)

    def _has_lost_its_shape(self, name: str) -> bool:
        ty = type_of(self.frontend.made(name))
        return kind(ty) == "TensorType" and dims_of(ty) is None

    def _converts(self, operator: Operator, convert: Callable[[], None]) -> bool:
        """One that lacks an input doesn't, through no fault of its own."""
        lacking = self.frontend.lacks(operator)
        if self.numbers[operator] in self.fatal:
            self.refusals.append(Refusal(operator, A_CRASH))
        elif lacking or all(self.frontend.made(n) is not None for n in operator.inputs):
            self.on_operator(self.numbers[operator])
            if not (site := where_it_fails(convert)):
                return True
            if not lacking and (causes := self._mend_its_inputs(operator)):
                if not (again := where_it_fails(convert)):
                    self.refusals.append(Refusal(operator, site, causes=causes))
                    return True
                site = again
            self.refusals.append(Refusal(operator, site, lacking))
        return False

    def _mend_its_inputs(self, operator: Operator) -> tuple[Operator, ...]:
        """Gives the nodes at which their types first went wrong."""
        drifted = [name for name in operator.inputs if self._has_drifted(name)]
        causes = dict.fromkeys(map(self._origin_of_drift, drifted))
        for name in drifted:
            self._put_the_frameworks(name, self.producers[name])
        return tuple(causes)

    def _origin_of_drift(self, name: str) -> Operator:
        while earlier := [
            n for n in self.producers[name].inputs if self._has_drifted(n)
        ]:
            name = earlier[0]
        return self.producers[name]

    def _has_drifted(self, name: str) -> bool:
        """Whether TVM has another type or shape for the value than its framework."""
        theirs, ours = self.values.type_of(name), type_of(self.frontend.made(name))
        if name not in self.producers or not theirs or kind(ours) != "TensorType":
            return False
        dtype, shape = theirs
        if str(ours.dtype) != dtype or ours.ndim not in (-1, len(shape)):
            return True
        sizes = zip(dims_of(ours) or (), shape, strict=False)
        return any(kind(dim) == "IntImm" and dim.value != size for dim, size in sizes)

    def _put_the_frameworks(self, name: str, operator: Operator) -> None:
        # What TVM can't hold stays missing, and so its readers are left out.
        with contextlib.suppress(Exception):
            self.frontend.put(name, self._expression(self.values[name], operator))

    def _expression(self, value: Any, operator: Operator) -> Any:
        """As the frontend would have had it: known only if the operator's inputs were."""
        from tvm import relax

        if isinstance(value, list):
            return relax.Tuple([self._expression(each, operator) for each in value])
        if isinstance(value, int | float):
            return value
        if not is_numeric(value):
            raise TypeError("TVM has no such values")
        constant = relax.const(value, value.dtype.name)
        if self.of_sizes_alone.issuperset(operator.outputs):
            return constant
        ty = relax.TensorType(self._dims_for(value.shape, operator), value.dtype.name)
        builder = self.frontend.builder
        return builder.match_cast(builder.emit(constant), ty)

    def _dims_for(self, shape: tuple[int, ...], operator: Operator) -> list[Any]:
        """A size is that of an input which had it in this run, on the same axis if any did.

        A fixed size in place of a dynamic one would fit no later node.
        """
        known: list[tuple[int, tuple[int, Any]]] = []
        for name in operator.inputs:
            ty, theirs = type_of(self.frontend.made(name)), self.values.type_of(name)
            if theirs and kind(ty) == "TensorType":
                known += enumerate(zip(theirs[1], dims_of(ty) or (), strict=False))
        dims = []
        for axis, size in enumerate(shape):
            alike = [
                (own != axis, dim) for own, (had, dim) in known if had == size != 1
            ]
            dims.append(min(alike, key=lambda each: each[0])[1] if alike else size)
        return dims
