"""The extraction functions of `tvm.s_tir.dlight.benchmark`, with the same signatures."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..frontend.extract.adapter import graphs_of, kind
from ..frontend.extract.calls import find_calls
from ..frontend.extract.single import prim_func_pair, read_argument
from ..frontend.extract.sizes import Sizes
from ..frontend.extract.targets import target_name
from ..generation.assemble import assemble
from ..generation.public import generate
from ..generation.settings import Settings, StrPath
from ..script.names import script_names
from ..script.render import Renderer
from ..system.errors import ReprogenError


def extract_from_relax(
    mod: Any, model_name: str, file_path: StrPath, target: Any = None
) -> None:
    """Write a script for each pair of `mod` into the folder `file_path`."""
    generate(mod, file_path, model_name=model_name, target=target)


def extract_prim_func(
    model_name: str,
    relax_func_name: str,
    prim_func_name: str,
    func: Any,
    *,
    func_args: Sequence[Any] | None = None,
    dym_var_dict: Mapping[str, str] | None = None,
    weight: int = 1,
    sample_number: int = 5,
    target: Any = None,
) -> str:
    """The text of a script for one PrimFunc.

    `func_args` holds a ``(shape, dtype)`` or a Relax type for each buffer, or for each
    parameter. Without it, the function's own signature is used.
    """
    if sample_number < 1 or weight < 0:
        raise ReprogenError(
            f"{prim_func_name}: give a sample_number from 1 up and a weight from 0 up."
        )
    pair = prim_func_pair(
        model_name,
        relax_func_name,
        prim_func_name,
        func,
        func_args,
        dym_var_dict,
        weight,
    )
    settings = Settings(target_name(target), sample_count=sample_number)
    return Renderer().render(assemble(pair, script_names([pair])[0], settings)[0])


def extract_func_info_from_prim_func(
    func: Any,
) -> tuple[list[tuple[tuple[Any, ...], str]], dict[str, str]]:
    """Each buffer's ``(shape, dtype)``, and the dynamic variables' types by name."""
    import tvm

    if hasattr(func, "buffer_map"):
        buffers = [
            func.buffer_map[param] for param in func.params if param in func.buffer_map
        ]
    else:
        buffers = [param for param in func.params if tvm.tirx.is_buffer_var(param)]
    sizes, args = Sizes(), []
    for buffer in buffers:
        shape = tuple(
            int(dim) if kind(dim) == "IntImm" else dim for dim in buffer.shape
        )
        for dim in shape:
            sizes.dim(dim)
        args.append((shape, str(buffer.dtype)))
    return args, sizes.dtypes


def extract_all_func_info_from_relax(
    mod: Any,
) -> tuple[
    dict[Any, dict[Any, list[tuple[list[Any], int]]]], dict[Any, dict[str, str]]
]:
    """``{relax var: {prim var: [(argument types, calls)]}}`` and ``{relax var: variables}``.

    A scalar argument appears as its expression. `mod` is read as it is, not legalised.
    """
    calls: dict[Any, dict[Any, list[tuple[list[Any], int]]]] = {}
    variables = {}
    for var, function in graphs_of(mod):
        sites = find_calls(mod, str(var.name_hint), function)
        for name, each in sites.calls.items():
            records = calls.setdefault(var, {}).setdefault(mod.get_global_var(name), [])
            seen: dict[str, int] = {}
            for operands in each:
                args = [
                    operand.ty if operand.scalar is None else operand.scalar
                    for operand in operands
                ]
                key = repr([read_argument(arg, sites.sizes) for arg in args])
                if key in seen:
                    records[seen[key]] = args, records[seen[key]][1] + 1
                else:
                    seen[key] = len(records)
                    records.append((args, 1))
            variables[var] = sites.sizes.dtypes
    return calls, variables
