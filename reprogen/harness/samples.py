"""The calls of the kernel, and their rows in the result"""

from __future__ import annotations

import contextlib
import dataclasses
import pickle
from collections.abc import Iterator
from typing import Any

from .lazy import np
from .machine import excuse
from .trial import Record, Trial

Sizes = dict[str, int]  # a value for each dynamic variable


class WrongResultError(Exception):
    """An output is not what the reference gives."""


@dataclasses.dataclass
class Argument:
    name: str
    role: str  # in, out, inout or scalar
    dtype: str
    shape: Any  # None for a scalar
    value: Any = None  # of a scalar, or of a tensor that the user supplied


def unpickled(call: Record, roles: Record, sizes: Sizes) -> Iterator[Argument]:
    """The arguments of one call of INPUT_ARGS, with a number for each dynamic size."""
    for (name, role), pickled in zip(roles.items(), call["args"], strict=True):
        shape, dtype, *scalar = pickle.loads(pickled)
        if shape is None:
            yield Argument(name, role, dtype, None, sizes.get(scalar[0], scalar[0]))
        else:
            yield Argument(name, role, dtype, [sizes.get(n, n) for n in shape])


@dataclasses.dataclass(eq=False)
class Sample:
    """One call of the kernel, with a size for each dynamic variable."""

    case: int  # its place in INPUT_ARGS
    sizes: Sizes
    arguments: list[Argument]
    weight: int = 1
    flops: float = 0
    bytes: float = 0
    run_seconds: float = 0  # roughly, on a plain CPU
    check_seconds: float = 0  # roughly, for one round's inputs and reference
    is_extra: bool = False  # whether it is only there to be checked
    is_timed: bool = True
    why_unchecked: str | None = None
    is_cheapest: bool = True  # of its case
    is_thorough: bool = True  # whether it gets more than the exact and random rounds
    row: Record = dataclasses.field(default_factory=dict)
    remarks: list[str] = dataclasses.field(default_factory=list)

    @property
    def outputs(self) -> list[str]:
        return [each.name for each in self.arguments if "out" in each.role]

    @property
    def where(self) -> str:
        return f" at {format_sizes(self.sizes)}" if self.sizes else ""


def format_sizes(sizes: Sizes) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


@contextlib.contextmanager
def recording(trial: Trial, sample: Sample) -> Iterator[None]:
    """Gives the sample its row. A wrong result, or a lack of memory, ends it alone."""
    options, row = trial.options, sample.row
    if options.no_check:
        sample.why_unchecked = sample.why_unchecked or "--no-check"
    if options.check_only or sample.is_extra:
        sample.is_timed = False
    row.update(
        schedule=trial.schedule,
        case=sample.case,
        variables=sample.sizes,
        shapes=[a.value if a.shape is None else a.shape for a in sample.arguments],
        weight=sample.weight or 1,
        check="not checked",
        reason=sample.why_unchecked,
        reference=None,
        ran=False,
        times=[],
    )
    is_apart = sample.is_extra and not options.check_only
    trial.result["extra_samples" if is_apart else "measurements"].append(row)
    try:
        with np.errstate(all="ignore"):  # an overflow is a value like any other
            yield
    except WrongResultError as error:
        row.update(check="mismatched", reason=str(error))
        row.update(reference=trial.reference, ran=True)
    except Exception as error:
        row["reason"] = excuse(trial, error)
