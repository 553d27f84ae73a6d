"""One run of an imported module, in which each node is given its framework's inputs.

So no error is passed on, and every node that is wrong shows, whatever came before it.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ...engine.isolation import isolated
from ...frontend.extract.adapter import kind, tensor_of, type_of
from ...frontend.extract.origins import variables_of
from ...frontend.sources.imports import Import
from ...model.failure import Cause
from ...model.graph import Array
from ..frameworks.value_store import ValueStore
from .evaluator import Evaluator
from .judging import operator_rtol
from .plainly import differ

_PROBE = "reprogen.probe"


@dataclass
class Probed:
    """By the names of the model's values."""

    wrong: set[str] = field(default_factory=set)
    left_wrong: set[str] = field(default_factory=set)
    """Those that the framework's value could not replace."""


def probe(imported: Import, values: ValueStore, evaluator: Evaluator) -> Probed | None:
    """None if the module doesn't build, or doesn't run to its end."""
    import tvm_ffi

    made = {n: value for n, value in imported.values.items() if values.type_of(n)}
    found = variables_of(imported.module["main"], list(made.values()))
    names_of: dict[Any, str] = {}
    for name, var in zip(made, found, strict=True):
        if var is not None and kind(type_of(var)) == "TensorType":
            names_of.setdefault(var, name)
    names, probed = list(names_of.values()), Probed()

    def compare_and_replace(tensor: Any, number: Any) -> Any:
        name = names[int(number.numpy())]
        got, want = tensor.numpy(), values[name]
        if _differs(got, want):
            probed.wrong.add(name)
        if got.shape == want.shape:
            tensor.copyfrom(want.astype(got.dtype))
        if got.shape != want.shape or got.dtype != want.dtype:
            probed.left_wrong.add(name)
        return tensor

    def run(built: Any) -> Probed:
        tvm_ffi.register_global_func(_PROBE, compare_and_replace, override=True)
        evaluator.call(built, evaluator.inputs_for(imported.module))
        for name, value in made.items():  # what the frontend worked out by itself
            tensor = tensor_of(value)
            if tensor is not None and _differs(tensor.numpy(), values[name]):
                probed.wrong.add(name)
                probed.left_wrong.add(name)
        return probed

    numbers = {var: number for number, var in enumerate(names_of)}
    try:
        built = evaluator.compiled(_with_probes(imported.module, numbers))
    except Exception:
        return None
    outcome = isolated(lambda: run(built))
    return None if isinstance(outcome, Cause) else outcome


def _differs(got: Array, want: Array) -> bool:
    return differ([got], [want], operator_rtol([want.dtype.name]))


def _with_probes(module: Any, numbers: Mapping[Any, int]) -> Any:
    """Each of those variables of main gets its value by way of the probe."""
    import tvm
    from tvm import relax

    def through_the_probe(binding: Any) -> list[Any]:
        if binding.var not in numbers or kind(binding) != "VarBinding":
            return [binding]
        ty = type_of(binding.var)
        own = relax.Var("unprobed", ty)
        args = [relax.ExternFunc(_PROBE), own, relax.const(numbers[binding.var])]
        call = relax.Call(tvm.ir.Op.get("relax.call_pure_packed"), args, None, [ty])
        return [
            relax.VarBinding(own, binding.value),
            relax.VarBinding(binding.var, call),
        ]

    main = module["main"]
    blocks = [
        type(block)([new for old in block.bindings for new in through_the_probe(old)])
        for block in main.body.blocks
    ]
    body = relax.SeqExpr(blocks, main.body.body)
    changed = module.clone()
    changed["main"] = relax.Function(
        main.params, body, type_of(main.body), main.is_pure, main.attrs
    )
    return relax.transform.Normalize()(changed)
