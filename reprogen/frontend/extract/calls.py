"""Finds the calls in a Relax function: those of PrimFuncs, and those of anything else."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ...model.reproducer import Omission
from .adapter import (
    dims_of,
    kernels_of,
    kind,
    leaves,
    operator,
    output_type,
    type_of,
    walk,
)
from .sizes import Sizes

# Calls with a tuple of inputs, whose outputs the caller allocates.
_ALLOCATING = {
    "call_tir",
    "call_tir_inplace",
    "call_tir_with_grad",
    "call_dps_packed",
    "dist.call_tir_local_view",
}
_FORWARDING = {
    "call_pure_packed",
    "call_inplace_packed",
    "vm.call_tir_dyn",
    "call_builtin_with_ctx",
    "call_py_func",
}
# Operators that compute nothing.
_BOOKKEEPING = (
    "memory.",
    "vm.",
    "builtin.",
    "shape_of",
    "null_value",
    "print",
    "assert_op",
    "make_closure",
    "invoke_",
    "to_vdevice",
    "hint_on_device",
    "tensor_to_shape",
)


@dataclass(frozen=True)
class Operand:
    ty: Any
    scalar: Any = None
    """The expression, for anything but a tensor."""
    output: bool = False


@dataclass
class CallSites:
    name: str
    sizes: Sizes = field(default_factory=Sizes)
    bounds: list[tuple[str, str, int]] = field(default_factory=list)
    """The variable's name in the model, ``<=`` or ``>=``, and the bound."""
    calls: dict[str, list[list[Operand]]] = field(default_factory=dict)
    others: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Calls of what is no PrimFunc, by its name and why it gets no script."""

    def omit(self, name: str, reason: str) -> None:
        self.others[name, reason] += 1

    def omissions(self) -> list[Omission]:
        return [
            Omission(self.name, name, reason, n)
            for (name, reason), n in sorted(self.others.items())
        ]


def find_calls(module: Any, name: str, function: Any) -> CallSites:
    sites = CallSites(name)
    if "Codegen" in function.attrs:
        generator = str(function.attrs["Codegen"])
        sites.omit(generator, "offloaded to an external code generator")
        return sites
    kernels = kernels_of(module)
    symbols = {
        str(f.attrs["global_symbol"]): n
        for n, f in kernels.items()
        if "global_symbol" in f.attrs
    }
    aliases: dict[int, Any] = {}
    for node in walk(function):
        if kind(node) == "Function":
            _read_signature(node, sites)
        elif kind(node) != "Call":
            _read_binding(node, sites.sizes)
            if kind(node.value) in ("GlobalVar", "ExternFunc"):
                aliases[node.var.__chandle__()] = node.value
        else:
            op = (operator(node) or "").removeprefix("relax.")
            if op and op not in _ALLOCATING | _FORWARDING:
                if operator(node) != op and not op.startswith(_BOOKKEEPING):
                    reason = "an operator that TVM did not turn into a PrimFunc"
                    sites.omit(f"relax.{op}", reason)
                continue
            target = node.args[0] if op else node.op
            target = aliases.get(target.__chandle__(), target)
            if kind(target) == "GlobalVar":
                kernel = str(target.name_hint)
            else:
                symbol = str(
                    getattr(target, "global_symbol", getattr(target, "value", ""))
                )
                kernel = symbols.get(symbol, "")
                if symbol and not kernel:
                    what = f"an external function ({op or 'call_packed'})"
                    sites.omit(symbol, f"{what}: its code is not in the module")
            if kernel in kernels:
                sites.calls.setdefault(kernel, []).append(_operands(node, op))
    return sites


def _read_signature(function: Any, sites: CallSites) -> None:
    for param in function.params:
        sites.sizes.declare(type_of(param))
    for key, relation in (("tir_var_upper_bound", "<="), ("tir_var_lower_bound", ">=")):
        table = function.attrs.get(key, {})
        sites.bounds += sorted(
            (str(name), relation, int(bound)) for name, bound in table.items()
        )


def _read_binding(binding: Any, sizes: Sizes) -> None:
    """A match_cast of a known size to a new variable ties the two together."""
    new, old = type_of(binding.var), type_of(binding.value)
    if kind(new) == "PrimType":
        sizes.equate(binding.var, binding.value)
    if kind(binding) == "MatchCast":
        for after, before in zip(leaves(new), leaves(old), strict=False):
            for var, expr in zip(
                dims_of(after) or [], dims_of(before) or [], strict=False
            ):
                sizes.equate(var, expr)


def _operands(call: Any, op: str) -> list[Operand]:
    """In the order of the kernel's parameters."""
    if op not in _ALLOCATING:
        # An operator's first argument is the kernel itself.
        args = list(call.args)[1:] if op else list(call.args)
        return [each for arg in args for each in _flatten(arg)]
    outputs = leaves(output_type(call))
    if op == "call_tir_inplace":
        outputs = [
            ty
            for ty, i in zip(outputs, call.attrs.inplace_indices, strict=True)
            if int(i) < 0
        ]
    # TVM 0.25's tir_vars.
    trailing = [each for arg in list(call.args)[2:] for each in _flatten(arg)]
    return [
        *_flatten(call.args[1]),
        *(Operand(ty, output=True) for ty in outputs),
        *trailing,
    ]


def _flatten(expr: Any) -> list[Operand]:
    if kind(expr) == "Tuple":
        return [each for item in expr.fields for each in _flatten(item)]
    operands = []
    for ty in leaves(type_of(expr)):
        if kind(ty) == "ShapeType":
            operands += [Operand(None, dim) for dim in dims_of(ty) or []]
        else:
            operands.append(Operand(ty, None if kind(ty) == "TensorType" else expr))
    return operands
