"""A kernel's distinct calls, with every size stated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...kernel.arguments import Passed, complete_arguments
from ...kernel.ir.formulas import variables_in
from ...kernel.ir.reader import read_kernel
from ...model.reproducer import Arg, Case, Pair
from .adapter import dims_of, kind
from .calls import CallSites, Operand
from .sizes import Sizes


def make_pair(
    model_name: str, name: str, kernel: str, caller: CallSites | None
) -> Pair:
    function = read_kernel(kernel)
    if caller is None:
        return signature_pair(
            model_name, None, name, kernel, [None] * len(function.parameters), {}, 0
        )
    cases: dict[tuple[Arg, ...], Case] = {}
    calls = [
        [_passed(operand, caller.sizes) for operand in call]
        for call in caller.calls[name]
    ]
    variables = dict(caller.sizes.dtypes)
    complete: dict[str, tuple[Arg, ...]] = {}
    for operands, passed in zip(caller.calls[name], calls, strict=True):
        if (key := repr(passed)) not in complete:
            complete[key] = complete_arguments(
                function, passed, variables, caller.sizes.dtypes
            )
        args = complete[key]
        outputs = tuple(
            index for index, operand in enumerate(operands) if operand.output
        )
        case = cases.get(args, Case(args, 0, outputs))
        cases[args] = replace(case, calls=case.calls + 1)
    used = _used(list(cases.values()), variables)
    bounds = [
        f"{variable} {relation} {bound}"
        for variable in used
        for original, relation, bound in caller.bounds
        if caller.sizes.original_names.get(variable) == original
    ]
    return Pair(
        model_name,
        caller.name,
        name,
        kernel,
        tuple(cases.values()),
        used,
        tuple(bounds),
        tuple(variables),
    )


def signature_pair(
    model_name: str,
    relax_func: str | None,
    name: str,
    kernel: str,
    passed: Sequence[Passed],
    known: dict[str, str],
    calls: int,
) -> Pair:
    """A pair with no call site to read. The kernel's signature says what `passed` doesn't."""
    variables = dict(known)
    case = Case(
        complete_arguments(read_kernel(kernel), passed, variables, {}),
        calls,
    )
    return Pair(model_name, relax_func, name, kernel, (case,), _used([case], variables))


def _used(cases: Sequence[Case], variables: dict[str, str]) -> dict[str, str]:
    return {name: variables[name] for name in variables_in(cases, variables)}


def _passed(operand: Operand, sizes: Sizes) -> Passed:
    if operand.scalar is None:
        dims = dims_of(operand.ty)
        return None if dims is None else [sizes.dim(dim) for dim in dims]
    scalar = (
        operand.scalar.value if kind(operand.scalar) == "PrimValue" else operand.scalar
    )
    if kind(scalar) == "FloatImm":
        return float(scalar.value)
    return sizes.dim(scalar) if kind(operand.ty) in ("PrimType", "NoneType") else None
