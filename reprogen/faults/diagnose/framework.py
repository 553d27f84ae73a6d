"""What a diagnosis needs of the framework that a model came from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from ...model.graph import Array, Node

Values = dict[str, Any]
"""Each value of a model by name: an array, as a rule."""


class UnavailableError(Exception):
    """The framework can't say what is right."""


class RandomModelError(UnavailableError):
    """No one result is right."""


@dataclass(frozen=True)
class Operator:
    name: str
    """Its kind, such as Min or aten.div.Tensor."""
    label: str
    """Which node or layer it is."""
    inputs: list[str]
    outputs: list[str]
    node: Any


@dataclass(frozen=True)
class Alone:
    """An operator cut out of its model, with the inputs that it had there."""

    node: Node
    inputs: list[Array]
    shapes: tuple[Array, ...] = ()
    """Those of its inputs and weights that give a shape or an axis."""


class SourceModel(Protocol):
    name: str
    """Of what computed the values."""

    def outputs(self, values: Values) -> list[Any]: ...

    def operators(self) -> list[Operator]: ...

    def values(self, inputs: Sequence[Array]) -> Values:
        """`inputs` are the model's own, and then any weights that were left parameters."""

    def alone(
        self, operator: Operator, values: Values, constant: Mapping[str, bool]
    ) -> Alone:
        """`constant` says which values were constants to TVM's frontend."""
