"""Turns Relax operators into fused PrimFuncs, as TVM does when it compiles."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...model.reproducer import Omission
from ...system.errors import describe
from .adapter import operator, walk
from .calls import find_calls


def lower(
    module: Any, before_fusing: Callable[[Any], None] = lambda _: None
) -> tuple[Any, list[Omission]]:
    import tvm
    from tvm.relax import transform

    functions = {str(var.name_hint): func for var, func in module.functions_items()}
    graphs = {
        n: f
        for n, f in functions.items()
        if isinstance(f, tvm.relax.Function) and "Codegen" not in f.attrs
    }
    names = {operator(node) for graph in graphs.values() for node in walk(graph)}
    rules = {name: tvm.ir.Op.get(name).get_attr("FLegalize") for name in names if name}
    rules = {name: rule for name, rule in rules.items() if rule is not None}
    if not rules and not any("Primitive" in graph.attrs for graph in graphs.values()):
        return module, []
    trouble: dict[str, Omission] = {}

    def forgiving(name: str) -> Any:
        def legalise(builder: Any, call: Any) -> Any:
            try:
                return rules[name](builder, call)
            except Exception as error:
                trouble[name] = Omission(
                    None, name, f"TVM can't legalise it: {describe(error)}", failed=True
                )
                return call

        return legalise

    lowered = module.clone()
    # Fusing drops private functions that nothing calls, and their kernels with them.
    for var, func in lowered.functions_items():
        if str(var.name_hint) in graphs and not {"global_symbol", "Primitive"} & set(
            func.attrs.keys()
        ):
            lowered[var] = func.with_attr("global_symbol", var.name_hint)
    for step in (
        transform.LegalizeOps({name: forgiving(name) for name in rules}),
        transform.AnnotateTIROpPattern(),
        transform.FoldConstant(),
        tvm.transform.Sequential(
            [transform.FuseOps(), transform.FuseTIR()], name="FuseOps, FuseTIR"
        ),
    ):
        if isinstance(step, tvm.transform.Sequential):
            before_fusing(lowered)
        try:
            lowered = step(lowered)
        except Exception as error:
            reason = f"the pass failed, so the kernels are as they were before it: {describe(error)}"
            trouble[step.info.name] = Omission(
                None, str(step.info.name), reason, failed=True
            )
    called = {
        name
        for n, graph in graphs.items()
        for name in find_calls(module, n, graph).calls
    }
    kept = {str(var.name_hint) for var in lowered.get_global_vars()}
    for var, func in module.functions_items():
        if (
            not isinstance(func, tvm.relax.Function)
            and str(var.name_hint) not in called | kept
        ):
            lowered[var] = func
    return lowered, list(trouble.values())
