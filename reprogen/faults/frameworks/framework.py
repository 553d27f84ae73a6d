"""What a diagnosis needs of the framework that a model came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from ...frontend.extract.adapter import is_variable, kind
from ...model.graph import Array, Node
from .parameters import ModelInput
from .value_store import ValueStore

Made = Mapping[str, Any]
"""What TVM's frontend made of each of a model's values, by name."""


class UnavailableError(Exception):
    """The framework can't say what is right."""


@dataclass(frozen=True, eq=False)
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
    """Operators cut out of their model, with the inputs that they had there."""

    node: Node
    shapes: tuple[Array, ...] = ()
    """Those of its inputs and weights that give a shape or an axis."""


@dataclass
class Evaluation:
    """A run of the model in its own framework, as far as that came."""

    values: ValueStore
    judge: str = ""
    """What computed them."""
    trouble: str | None = None
    """Why some are missing."""
    rejected: dict[str, str] = field(default_factory=dict)
    """By label, the nodes that the framework knows and that fail in it, with its error."""


class Reimport(Protocol):
    """TVM's frontend at work on the model once more, a node at a time."""

    def run(self, visit: Callable[[Operator, Callable[[], None]], None]) -> None:
        """`visit` gets each operator, with a function that has the frontend convert it."""

    def check(self, operator: Operator) -> None:
        """Raises the frontend's own error if that has no converter for it."""

    def lacks(self, operator: Operator) -> str | None:
        """Its name, or that of one in its branches, if the frontend has no converter."""

    def made(self, name: str) -> Any:
        """None if there is nothing by that name."""

    def put(self, name: str, expression: Any) -> None: ...

    @property
    def importer(self) -> Any: ...

    @property
    def builder(self) -> Any: ...


class SourceModel(Protocol):
    operators: list[Operator]

    def parameters(self) -> list[ModelInput]: ...

    def evaluate(
        self, inputs: Sequence[Array | None], values: ValueStore
    ) -> Evaluation:
        """`inputs` are the model's own, and then any weights that were left parameters."""

    def outputs(self, values: ValueStore) -> list[Any]: ...

    def settings_of(self, operator: Operator) -> str:
        """Its attributes and fixed arguments."""

    def is_random(self, operator: Operator, values: ValueStore) -> bool: ...

    def why_invalid(self) -> str | None:
        """If its own framework refuses the model too."""

    def reimport(self) -> Reimport: ...

    def alone(
        self, part: Sequence[Operator], values: ValueStore, made: Made, is_open: bool
    ) -> Alone:
        """The last of them gives the outputs. If `is_open`, dynamic sizes stay dynamic."""


def producers_in(model: SourceModel) -> dict[str, Operator]:
    """By the name of each value."""
    return {name: each for each in model.operators for name in each.outputs}


def inputs_of_part(part: Sequence[Operator]) -> list[str]:
    """The values that they read and that none of them makes."""
    own = {name for operator in part for name in operator.outputs}
    read = (name for operator in part for name in operator.inputs)
    return [name for name in dict.fromkeys(read) if name not in own]


def is_constant(expression: Any) -> bool:
    """Whether the frontend knew its value, and so may have worked with that."""
    return not is_variable(expression) and kind(expression) not in (
        "Call",
        "TupleGetItem",
    )


def is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSU"
