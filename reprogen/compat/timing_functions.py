"""The timing functions of `tvm.s_tir.dlight.benchmark`, with the same signatures.

As there, a kernel is built as it is given: schedule it first for a GPU.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..frontend.extract.pairs import extract
from ..frontend.extract.single import prim_func_pair
from ..frontend.extract.targets import target_name
from ..kernel.inputs.samplers import Sampler, Sampling, list_sampler, random_sampler
from ..model.reproducer import Pair
from ..model.result import Status
from ..system.errors import ReprogenError
from .measuring import measure_pairs
from .table import Row, print_table, table_rows

AnySampler = Callable[..., Mapping[str, int]]


def benchmark(
    mod_or_func: Any,
    *,
    dym_var_sample: Mapping[str, int],
    args: Sequence[Any] | None = None,
    target: Any = None,
    func_name: str | None = None,
    evaluator_config: Any = None,
    rpc_config: Any = None,
) -> tuple[list[tuple[tuple[int, ...], str]], float, float]:
    """Each argument's ``(shape, dtype)``, the median time in seconds, and its deviation."""
    pair = _pair(mod_or_func, func_name, None, None, args, None, 1)
    sampling = Sampling(list_sampler([dym_var_sample]), 1)
    [result] = measure_pairs(
        [pair], target_name(target), sampling, evaluator_config, rpc_config
    )
    if result.status is not Status.PASSED:
        raise ReprogenError(
            f"{pair.prim_func}: {result.status} at stage {result.stage}: {result.error}"
        )
    [row] = result.measurements
    if not row.variables.items() <= dym_var_sample.items():
        raise ReprogenError(
            f"{pair.prim_func}: {dict(dym_var_sample)} is outside the kernel's limits. "
            f"Try {row.variables}."
        )
    infos: list[Any] = [
        (tuple(shape), arg.dtype) if isinstance(shape, list) else ((shape,), "scalar")
        for arg, shape in zip(pair.cases[0].args, row.shapes, strict=True)
    ]
    assert row.timing
    return infos, row.timing.median, row.timing.deviation


def benchmark_prim_func(
    mod_or_func: Any,
    *,
    dym_var_sample_func: AnySampler | None = None,
    args: Sequence[Any] | None = None,
    dym_var_dict: Mapping[str, str] | None = None,
    sample_number: int = 5,
    target: Any = None,
    weight: int | None = 1,
    relax_func_name: str | None = None,
    prim_func_name: str | None = None,
    evaluator_config: Any = None,
    rpc_config: Any = None,
    sort_by: str | None = None,
    desc: bool | None = True,
) -> list[Row]:
    """Print a table with a row for each sample, and return its rows."""
    pair = _pair(
        mod_or_func,
        None,
        relax_func_name,
        prim_func_name,
        args,
        dym_var_dict,
        weight or 1,
    )
    sampling = Sampling(_sampler(dym_var_sample_func), sample_number)
    results = measure_pairs(
        [pair], target_name(target), sampling, evaluator_config, rpc_config
    )
    print_table(results, sort_by, bool(desc))
    return table_rows(results)


def benchmark_relax_func(
    mod: Any,
    relax_func: Any,
    sample_number: int = 2,
    dym_var_sample_func: AnySampler | None = None,
    target: Any = None,
    evaluator_config: Any = None,
    rpc_config: Any = None,
) -> list[Row]:
    """The same for every kernel that `relax_func` calls. The default target is llvm."""
    name = str(getattr(relax_func, "name_hint", relax_func))
    found = extract(mod, "model").pairs
    if not (pairs := [pair for pair in found if pair.relax_func == name]):
        known = ", ".join(
            sorted({pair.relax_func for pair in found if pair.relax_func})
        )
        raise ReprogenError(
            f"No Relax function {name!r} calls a kernel. Choose from: {known}."
        )
    variables = {key: dtype for pair in pairs for key, dtype in pair.variables.items()}
    samples = Sampling(_sampler(dym_var_sample_func), sample_number).draw(variables)
    results = measure_pairs(
        pairs,
        target_name(target or "llvm"),
        Sampling(list_sampler(samples), sample_number),
        evaluator_config,
        rpc_config,
    )
    print_table(results, "WxTime(ms)")
    return table_rows(results)


def _sampler(function: AnySampler | None) -> Sampler:
    """TVM's samplers take the variables alone."""
    if function is None:
        return random_sampler(low=2, high=128)
    try:
        inspect.signature(function).bind({}, 0, 1)
    except TypeError:
        return lambda variables, _, __: function(variables)
    return function


def _pair(
    subject: Any,
    func_name: str | None,
    relax_func_name: str | None,
    label: str | None,
    args: Sequence[Any] | None,
    variables: Mapping[str, str] | None,
    weight: int,
) -> Pair:
    import tvm

    if isinstance(subject, tvm.IRModule):
        names = [str(var.name_hint) for var in subject.get_global_vars()]
        if func_name not in names and len(names) != 1:
            raise ReprogenError(
                f"The module has several functions. Pass one of them: {', '.join(names)}."
            )
        func_name = func_name if func_name in names else names[0]
        subject = subject[func_name]
    return prim_func_pair(
        "model",
        relax_func_name,
        label or func_name or "main",
        subject,
        args,
        variables,
        weight,
    )
