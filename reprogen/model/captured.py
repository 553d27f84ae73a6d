"""A program's kernels and their calls, as plain data that needs no TVM to read."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .reproducer import Pair, TvmVersions
from .target import Target


@dataclass
class BuiltKernel:
    pair: Pair
    """As it was before its schedule."""
    target: Target
    pass_context: dict[str, Any]
    versions: TvmVersions
    schedule: str = "none"
    stored: str | None = None
    tir_pipeline: str = "default"
    rule: str | None = None
    """The dlight rule that scheduled it."""
    pass_name: str | None = None
    """The pass that its stored schedule applies, if it is there to test one."""
    pass_remarks: str = ""


Signature = tuple[tuple[int, ...] | int | float | None, ...]
"""Each tensor's shape, and each scalar's value."""


class CallKey(NamedTuple):
    function: str | None
    """The function of the VM that was running."""
    kernel: str
    signature: Signature


@dataclass(eq=False)
class KernelCall:
    kernel: BuiltKernel
    signature: Signature
    before: list[Any] = field(default_factory=list)
    """Each tensor's array; None for a scalar, and for a tensor that wasn't copied."""
    after: list[Any] = field(default_factory=list)

    def __str__(self) -> str:
        args = (list(a) if isinstance(a, tuple) else a for a in self.signature)
        return f"{self.kernel.pair.prim_func}({', '.join(map(str, args))})"
