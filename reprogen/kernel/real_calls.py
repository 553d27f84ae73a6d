"""Which case and sizes of a pair a real call of its kernel is."""

from __future__ import annotations

import bisect
from dataclasses import replace

from ..model.captured import Signature
from ..model.formulas import Dim, Sizes, evaluate
from ..model.reproducer import Arg, Case, Pair
from .ir.formulas import limits_within, read_formula, variables_in

# No tensor in memory has so many elements.
_LARGEST_SIZE = 2**40


def locate(pair: Pair, signature: Signature) -> tuple[int, Sizes] | None:
    """The number of the case, and the values of its variables."""
    for number, case in enumerate(pair.cases):
        if (equations := _equations(case, signature)) is None:
            continue
        sizes = _solved(equations)
        names = variables_in([case], pair.variables)
        if sizes.keys() >= set(names) and all(
            evaluate(formula, sizes) == value for formula, value in equations
        ):
            return number, {name: sizes[name] for name in names}
    return None


def pair_of_call(pair: Pair, signature: Signature) -> tuple[Pair, Sizes]:
    """The pair with that call as its only case. Sizes that fit no case become fixed."""
    number, sizes = locate(pair, signature) or (0, None)
    case = pair.cases[number]
    args = []
    for arg, given in zip(case.args, signature, strict=True):
        if sizes is not None and not isinstance(given, float):
            args.append(arg)
        elif isinstance(given, tuple):
            args.append(Arg(arg.dtype, given))
        else:
            args.append(Arg(arg.dtype, None, given))
    variables = {name: pair.variables[name] for name in sizes or ()}
    single = replace(
        pair,
        cases=(replace(case, args=tuple(args)),),
        variables=variables,
        bounds=limits_within(pair.bounds, variables),
    )
    return single, sizes or {}


def _equations(case: Case, signature: Signature) -> list[tuple[Dim, int]] | None:
    if len(case.args) != len(signature):
        return None
    equations: list[tuple[Dim, int]] = []
    for arg, given in zip(case.args, signature, strict=True):
        if arg.shape is not None:
            if not isinstance(given, tuple) or len(given) != len(arg.shape):
                return None
            equations += zip(arg.shape, given, strict=True)
        elif isinstance(arg.value, int | str) and isinstance(given, int):
            equations.append((arg.value, int(given)))
    return equations


def _solved(equations: list[tuple[Dim, int]]) -> Sizes:
    """One unknown at a time, taking a formula to grow with it."""
    sizes: Sizes = {}
    by_length = sorted(equations, key=lambda each: len(str(each[0])))
    for formula, value in by_length * 2:
        if not isinstance(formula, str):
            continue
        unknown = read_formula(formula).variables - sizes.keys()
        if formula in unknown:
            sizes[formula] = value
        elif len(unknown) == 1:
            [name] = unknown
            sizes[name] = _least_that_gives(formula, name, value, sizes)
    return sizes


def _least_that_gives(formula: str, name: str, value: int, sizes: Sizes) -> int:
    candidates = range(1, _LARGEST_SIZE)
    at = bisect.bisect_left(
        candidates, value, key=lambda size: evaluate(formula, sizes | {name: size})
    )
    return at + 1
