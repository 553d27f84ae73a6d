"""A kernel's TVMScript as a NumPy function, which shares nothing with TVM's lowering."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from ..ir.statements import read_statements
from ..ir.tree import UntranslatableError
from .cost import Cost, costs_of
from .loops import plan
from .writing import write_function

__all__ = ["Translation", "UntranslatableError", "translate"]


@dataclass(frozen=True)
class Translation:
    source: str
    """Defines `reference`. It takes the kernel's arguments, and writes to the outputs."""
    costs: tuple[Cost, ...]


def translate(kernel: str, wide: str, kept: Container[str] = ()) -> Translation:
    """`wide` is the float type that stands in for the kernel's narrower ones, but the `kept`."""
    try:
        tree = read_statements(kernel)
        steps = plan(tree.body, {})
        return Translation(
            write_function(tree, steps, wide, kept), tuple(costs_of(steps))
        )
    except (RecursionError, MemoryError, SyntaxError):  # the limits of Python's parser
        raise UntranslatableError("an expression that is nested too deeply") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise UntranslatableError(f"a form that isn't foreseen ({error!r})") from None
