"""What a module script holds: a Relax module with a pass, or one node of a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

import ml_dtypes  # noqa: F401  it tells NumPy of bfloat16
import numpy as np

from .failure import WRONG_RESULT, Cause
from .finding import Kind
from .reproducer import TvmVersions
from .target import LLVM, Target

Array = Any
"""NumPy's."""
Input = Any
"""An array, a number, a list for a Relax tuple, or a tuple of sizes for a shape."""
MOST_AXES = 6
"""A shape or a permutation has no more integers than this. A longer list may be data."""


@dataclass(frozen=True)
class Graph:
    """A Relax module that needs no TVM to hold."""

    text: str
    """TVMScript, or TVM's JSON where that doesn't parse back."""
    constants: tuple[Array, ...] = ()
    """What the TVMScript refers to as metadata, and the JSON by number."""

    @property
    def is_json(self) -> bool:
        return self.text.lstrip().startswith("{")


@dataclass(frozen=True)
class Node:
    """One operator of a source model, with any before it that its fault needs."""

    framework: str
    """The name of the package: onnx or torch."""
    source: str
    """It defines ``imported(inputs, weights)``, which gives TVM's module of the node."""
    weights: tuple[Array, ...] = ()
    inputs: tuple[Array, ...] = ()


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    spare: int = 0
    """How many elements of an output may be outside it."""
    checks_types: bool = False
    """Whether an output of another type is wrong, whatever its values are."""


@dataclass(frozen=True)
class Call:
    """A call of one of the module's functions, and what it should give."""

    function: str
    inputs: tuple[Input, ...]
    expected: tuple[Array, ...]
    tolerance: Tolerance
    lowering: tuple[str, ...]
    """The passes that make the module runnable, named as under ``tvm.relax``."""
    target: Target = LLVM
    """A GPU only if a kernel of the module is bound to threads."""

    @property
    def gpu(self) -> Target | None:
        return None if self.target.is_cpu else self.target


@dataclass(frozen=True, eq=False)
class GraphReproducer:
    kind: Kind
    name: str
    graph: Graph
    """Empty for a node that can't be imported."""
    failure: Cause
    recorded_tvm: TvmVersions
    the_pass: str | None = None
    """Source that defines ``the_pass``."""
    pass_context: dict[str, Any] = field(default_factory=dict)
    target: Target | None = None
    """The current one while the pass runs."""
    node: Node | None = None
    call: Call | None = None
    """None if the pass or the import itself fails."""
    is_private: bool = False
    """Whether its arrays are real ones that must not travel with it."""

    @property
    def given(self) -> list[Input]:
        """Its inputs, and its weights or constants."""
        if self.node:
            return [*self.node.inputs, *self.node.weights]
        return [*(self.call.inputs if self.call else ()), *self.graph.constants]

    @property
    def given_arrays(self) -> list[Array]:
        return [each for each in self.given if hasattr(each, "shape")]

    def fails_as(self, other: GraphReproducer) -> bool:
        """A wrong type is another fault than a wrong value."""
        ours, theirs = (c.call and c.call.tolerance.checks_types for c in (self, other))
        return self.failure == other.failure and ours == theirs


class _Ones(np.ndarray[Any, Any]):
    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if is_ones(self):  # else pickle would write out every element
            return ones, (self.shape, self.dtype.name)
        return np.asarray(self).__reduce_ex__(protocol)


def ones(shape: Sequence[int], dtype: str) -> Array:
    """It stands in for a large constant, and takes no room in memory or in a script."""
    return np.broadcast_to(np.ones((), dtype), shape).view(_Ones)


def is_ones(array: Array) -> bool:
    return bool(array.size > 1 and not any(array.strides) and array.flat[0] == 1)


def wrong_result(detail: str) -> Cause:
    return Cause((WRONG_RESULT,), detail)
