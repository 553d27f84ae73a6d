"""A kernel's distinct calls, with every size stated."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from ..kernel.analysis import case_variables
from ..kernel.linear import formula, tidy
from ..kernel.syntax import Function, entry_of, read_function, substitute
from ..model import Arg, Case, Dim, Pair
from .adapter import dims_of, kind
from .calls import CallSites, Operand
from .sizes import Sizes, identifier

UNKNOWN_FLOAT = 0.5

Passed = Sequence[Dim | None] | Dim | float | None
"""A tensor's sizes or a scalar's value, with None for what the call site doesn't say."""


def make_pair(
    model_name: str, name: str, kernel: str, caller: CallSites | None
) -> Pair:
    function = read_function(entry_of(ast.parse(kernel)))
    if caller is None:
        return signature_pair(
            model_name, None, name, kernel, [None] * len(function.params), {}, 0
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
            complete[key] = _complete(function, passed, variables, caller.sizes.dtypes)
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
        _complete(read_function(entry_of(ast.parse(kernel))), passed, variables, {}),
        calls,
    )
    return Pair(model_name, relax_func, name, kernel, (case,), _used([case], variables))


def _used(cases: Sequence[Case], variables: dict[str, str]) -> dict[str, str]:
    used = {name for case in cases for name in case_variables(case, list(variables))}
    return {name: dtype for name, dtype in variables.items() if name in used}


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


def _complete(
    function: Function,
    passed: Sequence[Passed],
    variables: dict[str, str],
    foreign: dict[str, str],
) -> tuple[Arg, ...]:
    """Fill the gaps in `passed` from the signature, adding its variables to `variables`.

    Names in `foreign` are the caller's, and mean something else than the kernel's.
    """
    if len(passed) != len(function.params):
        raise ValueError(
            f"the call passes {len(passed)} arguments for {len(function.params)} parameters"
        )
    bound: dict[str, Dim] = {}
    for param, given in zip(function.params, passed, strict=True):
        if param.shape is None and isinstance(given, int | str):
            bound.setdefault(param.name, given)
        elif param.shape is not None and isinstance(given, list | tuple):
            if len(given) != len(param.shape):
                raise ValueError(
                    f"{param.name} has {len(param.shape)} dimensions, not {len(given)}"
                )
            for dim, size in zip(param.shape, given, strict=True):
                if isinstance(dim, ast.Name) and size is not None:
                    bound.setdefault(dim.id, size)
    dtypes = function.sizes | {p.name: p.dtype for p in function.params}

    def size_of(name: str) -> Dim:
        if name not in bound:
            variable = identifier(name)
            while variable in foreign:
                variable += "_"
            variables.setdefault(variable, dtypes.get(name, "int64"))
            bound[name] = variable
        return bound[name]

    def own(dim: ast.expr) -> Dim:
        if (text := formula(substitute(dim, size_of))) is None:
            raise ValueError(f"the size {ast.unparse(dim)} is not plain arithmetic")
        return tidy(text)

    args = []
    for param, given in zip(function.params, passed, strict=True):
        if param.shape is not None:
            sizes = (
                given if isinstance(given, list | tuple) else [None] * len(param.shape)
            )
            shape = (
                own(dim) if size is None else size
                for dim, size in zip(param.shape, sizes, strict=True)
            )
            args.append(Arg(param.dtype, tuple(shape)))
        elif isinstance(given, int | float | str):
            args.append(Arg(param.dtype, None, given))
        elif "int" in param.dtype:
            args.append(Arg(param.dtype, None, size_of(param.name)))
        else:
            args.append(
                Arg(
                    param.dtype,
                    None,
                    {"bool": 1, "handle": None}.get(param.dtype, UNKNOWN_FLOAT),
                )
            )
    return tuple(args)
