"""The steps from a kernel's tree to the source of its NumPy form."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from ..ir.tree import Kernel
from .cost import Cost, costs_of
from .loops import plan
from .lowering import UntranslatableError, lowered
from .writing import write_function


@dataclass(frozen=True)
class Translation:
    source: str
    """Defines `reference`. It takes the kernel's arguments, and writes to the outputs."""
    costs: tuple[Cost, ...]


def translate(kernel: Kernel, wide: str, kept: Container[str] = ()) -> Translation:
    """`wide` is the float type that stands in for the kernel's narrower ones, but the `kept`."""
    try:
        steps = plan(lowered(kernel), {})
        source = write_function(kernel, steps, wide, kept)
        return Translation(source, tuple(costs_of(steps)))
    except (RecursionError, MemoryError, SyntaxError):  # the limits of Python's parser
        raise UntranslatableError("an expression that is nested too deeply") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise UntranslatableError(f"a form that isn't foreseen ({error!r})") from None
