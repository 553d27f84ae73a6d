"""What a script holds, as frozen, plain data."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

DEFAULT_TARGET = "nvidia/geforce-rtx-3070"

Dim = int | str
"""A size, or a Python formula in the dynamic variables such as ``"(n + 7) // 8"``."""


@dataclass(frozen=True)
class Arg:
    """A tensor, or a scalar with its value if `shape` is None."""

    dtype: str
    shape: tuple[Dim, ...] | None
    value: Dim | float | None = None

    def __str__(self) -> str:
        if self.shape is None:
            return f"scalar {self.dtype} = {self.value}"
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Case:
    """One distinct way in which a kernel is called."""

    args: tuple[Arg, ...]
    calls: int
    outputs: tuple[int, ...] = ()
    """The arguments that the call site allocates, so that they hold nothing yet."""

    def __str__(self) -> str:
        return ", ".join(map(str, self.args))


@dataclass(frozen=True)
class Pair:
    """A Relax function and a PrimFunc that it calls."""

    model_name: str
    relax_func: str | None
    prim_func: str
    kernel: str
    """TVMScript, in the form that every supported TVM parses."""
    cases: tuple[Case, ...]
    variables: dict[str, str] = field(default_factory=dict)
    bounds: tuple[str, ...] = ()
    """What the model declares of its variables, such as ``"n <= 4096"``."""
    scope: tuple[str, ...] = field(default=(), compare=False)
    """All of the Relax function's variables. Its kernels are sampled at the same values."""

    @property
    def calls(self) -> int:
        return sum(case.calls for case in self.cases)

    @property
    def label(self) -> str:
        return (
            f"{self.relax_func}_{self.prim_func}" if self.relax_func else self.prim_func
        )


@dataclass(frozen=True)
class Reproducer:
    """A pair, with all that is needed to build, check and time it."""

    pair: Pair
    func_hash: str
    samples: tuple[dict[str, int], ...]
    analysis: dict[str, Any]
    """Derived from the pair and the samples. docs/script-format.md lists the keys."""
    target: str = DEFAULT_TARGET
    schedule: str = "dlight"
    schedules: dict[str, str] = field(default_factory=dict)
    tuned_at: dict[str, dict[str, int]] = field(default_factory=dict)
    """For a stored schedule that holds at one value of each variable: those values."""
    pass_context: dict[str, Any] = field(default_factory=dict)
    """Arguments of TVM's PassContext, where they aren't the defaults."""
    reference: str | None = None
    inputs: dict[str, Any] | None = None


@dataclass(frozen=True)
class Omission:
    """Something in a model that gets no script."""

    relax_func: str | None
    name: str
    reason: str
    calls: int = 1
    failed: bool = False
    """True where there is a kernel, and extracting it went wrong."""

    def __str__(self) -> str:
        where = f"{self.relax_func}: " if self.relax_func else ""
        times = f" ({self.calls} calls)" if self.calls > 1 else ""
        return f"{where}{self.name}{times}: {self.reason}"


def pair_record(script: str, pair: Pair) -> dict[str, Any]:
    """A pair as `list --json` and `list_pairs` give it."""
    cases = [
        {
            "calls": case.calls,
            "signature": str(case),
            "args": [
                {"dtype": a.dtype}
                | ({"value": a.value} if a.shape is None else {"shape": list(a.shape)})
                for a in case.args
            ],
        }
        for case in pair.cases
    ]
    return {
        "script": script,
        "model": pair.model_name,
        "relax_func": pair.relax_func,
        "prim_func": pair.prim_func,
        "calls": pair.calls,
        "variables": dict(pair.variables),
        "cases": cases,
    }
