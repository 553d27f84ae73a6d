"""`DlightBench`, as in mlc-ai/dlight-bench: named workloads, timed under a user's passes."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from ..engine.rules import make_target, parse_kernel, speed_up_parsing
from ..engine.setup import Scheduled
from ..frontend.extract.pairs import extract
from ..frontend.extract.single import prim_func_pair
from ..frontend.extract.targets import target_name
from ..generation.inventory import take_inventory
from ..kernel.inputs.samplers import Sampler, Sampling, ladder_sampler
from ..model.reproducer import Pair
from ..model.result_json import Json, result_to_json
from ..model.target import DEFAULT_TARGET, Target
from ..system.errors import ReprogenError, describe
from .measuring import measure_pairs
from .table import print_table

CATEGORIES = (
    "Reduction",
    "GEMV",
    "Fallback",
    "Matmul",
    "Transpose",
    "GeneralReduction",
)
# The built-in models, and whether each is quantised.
_QUANTISED = {"vicuna_v1_7b_fp16": False, "llama_2_7b_chat_hf_q4f16_1": True}
_LAYERS = 32


class DlightBench:
    _registered: ClassVar[dict[str, dict[str, list[Pair]]]] = {}

    @staticmethod
    def register_bench_workload(
        mod_or_func: Any, model_name: str, func_name: str
    ) -> None:
        """Add a PrimFunc, or the function `func_name` of a module or an input file."""
        import tvm

        if isinstance(mod_or_func, tvm.tirx.PrimFunc):
            pairs = [
                prim_func_pair(model_name, None, func_name, mod_or_func, None, None, 1)
            ]
        elif isinstance(mod_or_func, tvm.IRModule | str | os.PathLike):
            found = take_inventory([mod_or_func], model_name=model_name).pairs.values()
            pairs = _select(list(found), [func_name], model_name)
        else:
            raise TypeError(
                f"{func_name}: give a PrimFunc or an IRModule, not a {type(mod_or_func).__name__}"
            )
        DlightBench._registered.setdefault(model_name, {})[func_name] = pairs

    @staticmethod
    def benchmark(
        model_name: str,
        *,
        passes: Sequence[Callable[[Any], Any]],
        func_names: Sequence[str] | None = None,
        sample_func: Sampler | None = None,
        category: str | None = None,
        target: Any = None,
        sample_num_per_func: int = 5,
        evaluator_config: Any = None,
        rpc_config: Any = None,
    ) -> list[Json]:
        """Apply `passes` to each chosen kernel, then check and time it.

        Prints a table, and returns a result for each kernel as in ``reprogen run --json``.
        """
        if category is not None and category not in CATEGORIES:
            raise ReprogenError(
                f"There is no category {category!r}. Choose from {', '.join(CATEGORIES)}."
            )
        speed_up_parsing()
        name = target_name(target)
        pairs = _workloads(model_name)
        if func_names is not None:
            pairs = _select(pairs, func_names, model_name)
        pairs = [
            pair
            for pair in pairs
            if category is None or _in_category(pair, category, name)
        ]
        print(f"Model: {model_name}\nTarget: {name}\nCategory: {category or 'All'}")
        sampling = Sampling(sample_func or ladder_sampler, sample_num_per_func)
        schedule = functools.partial(_apply_passes, passes, name)
        results = measure_pairs(
            pairs, name, sampling, evaluator_config, rpc_config, schedule
        )
        if results:
            print_table(results)
        else:
            print("No kernel is in that category.")
        return [result_to_json(result) for result in results]


def _workloads(model_name: str) -> list[Pair]:
    own = DlightBench._registered.get(model_name, {})
    if not own and model_name not in _QUANTISED:
        known = ", ".join(sorted({*_QUANTISED, *DlightBench._registered}))
        raise ReprogenError(
            f"There is no model {model_name!r}. Register it, or choose from {known}."
        )
    built_in = (
        [pair for pair in _built_in(model_name) if pair.prim_func not in own]
        if model_name in _QUANTISED
        else []
    )
    return built_in + [pair for pairs in own.values() for pair in pairs]


@functools.cache
def _built_in(model_name: str) -> list[Pair]:
    """The 7B architecture: its decoder layer, counted 32 times, and what surrounds it."""
    from ..frontend.sources.llama import LLAMA_7B, decoder_layer, embedding_and_head

    config = replace(LLAMA_7B, quantised=_QUANTISED[model_name])
    pairs = []
    for modules, times in (
        (decoder_layer(config), _LAYERS),
        (embedding_and_head(config), 1),
    ):
        for module in modules:
            for pair in extract(module, model_name).pairs:
                cases = tuple(replace(c, calls=c.calls * times) for c in pair.cases)
                pairs.append(replace(pair, cases=cases))
    return pairs


def _select(pairs: list[Pair], names: Sequence[str], model_name: str) -> list[Pair]:
    chosen = []
    for name in [names] if isinstance(names, str) else names:
        found = [p for p in pairs if name in (p.prim_func, p.relax_func, p.label)]
        if not found:
            known = ", ".join(sorted({pair.prim_func for pair in pairs}))
            raise ReprogenError(
                f"{model_name} has no function {name!r}. Choose from {known}."
            )
        chosen += [pair for pair in found if pair not in chosen]
    return chosen


def _in_category(pair: Pair, category: str, target: Target) -> bool:
    from tvm.s_tir.dlight import gpu

    rule = getattr(gpu, category)()
    # The rules are GPU rules, so a CPU target borrows a GPU's categories.
    with make_target(DEFAULT_TARGET if target.is_cpu else target) as on_gpu:
        try:
            return bool(rule.apply(parse_kernel(pair.kernel)["main"], on_gpu, False))
        except Exception as error:  # as some rules do on a kernel of another kind
            cause = f"the rule raised {describe(error)}"
            warnings.warn(f"{pair.label} is not in {category}: {cause}", stacklevel=2)
            return False


def _apply_passes(passes: Sequence[Any], target: Target, pair: Pair) -> Scheduled:
    import tvm

    module, names = parse_kernel(pair.kernel), []
    with make_target(target), tvm.transform.PassContext(opt_level=3):
        for each in passes:
            module = each(module)
            is_pass = hasattr(each, "info")
            names.append(
                str(each.info.name) if is_pass else getattr(each, "__name__", "a pass")
            )
    return Scheduled(", ".join(names) or "none", tvm.ir.save_json(module))
