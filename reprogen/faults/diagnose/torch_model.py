"""A program from torch.export, as PyTorch runs it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from operator import getitem
from typing import Any

import numpy as np

from ...frontend.extract.adapter import name_of
from ...frontend.sources.imports import TORCH, Import, torch_label
from ...model.graph import Array, Node
from .framework import Alone, Operator, RandomModelError, Values

_ORDERINGS = ("aten.topk", "aten.sort", "aten.argsort")
_NODE = """\
import torch


class Node(torch.nn.Module):
    def forward(self, *x):
        return torch.ops.{target}({arguments})


def tensors(inputs):
    wide = (a.astype("float32") if a.dtype.name == "bfloat16" else a for a in inputs)
    return tuple(torch.tensor(w).to(getattr(torch, a.dtype.name)) for w, a in zip(wide, inputs))


def imported(inputs, weights):
    from tvm.relax.frontend.torch import from_exported_program

    program = torch.export.export(Node(), tensors(inputs))
    return from_exported_program(program, run_ep_decomposition=False)
"""


class TorchModel:
    name = "PyTorch"

    def __init__(self, imported: Import) -> None:
        self.program = imported.model
        self.parameters = [name_of(each) for each in imported.module["main"].params]

    def outputs(self, values: Values) -> list[Any]:
        """Each is the name of a value, a number, or a None, which is no array."""
        outputs = self.program.graph_signature.user_outputs
        return [values.get(each, each) for each in outputs if each is not None]

    def operators(self) -> list[Operator]:
        """A tuple's items count as outputs of the operator that made it."""
        found = []
        for node in self.program.graph.nodes:
            if node.op == "call_function" and hasattr(node.target, "_schema"):
                items = [user.name for user in node.users if user.target is getitem]
                inputs = [each.name for each in node.all_input_nodes]
                outputs = items or [node.name]
                name, label = str(node.target), torch_label(node)
                found.append(Operator(name, label, inputs, outputs, node))
        return found

    def values(self, inputs: Sequence[Array]) -> Values:
        import torch

        for each in self.operators():
            if _is_random(each.node):
                raise RandomModelError(f"{each.name} draws random numbers")
        stored = {**self.program.state_dict, **self.program.constants}
        given, args = dict(zip(self.parameters, inputs, strict=False)), []
        for spec in self.program.graph_signature.input_specs:
            name = spec.arg.name
            # A copy, since a node may write to it.
            args.append(
                _tensor(given[name])
                if name in given
                else stored[spec.target].cpu().clone()
            )
        values: Values = {}

        class Recorder(torch.fx.Interpreter):  # type: ignore[misc]
            def run_node(self, node: Any) -> Any:
                result = super().run_node(node)
                values[node.name] = _array(result)
                return result

        with torch.no_grad():
            Recorder(self.program.graph_module).run(*args)
        return values

    def alone(
        self, operator: Operator, values: Values, constant: Mapping[str, bool]
    ) -> Alone:
        import torch

        tensors = [name for name in operator.inputs if hasattr(values[name], "dtype")]

        def spelled(value: Any) -> str:
            if isinstance(value, torch.fx.Node):
                if value.name in tensors:
                    return f"x[{tensors.index(value.name)}]"
                value = values[value.name]
            if isinstance(value, list | tuple):
                return f"[{', '.join(map(spelled, value))}]"
            if isinstance(value, float) and not math.isfinite(value):
                return f"float('{value}')"
            return "'cpu'" if isinstance(value, torch.device) else repr(value)

        arguments = [spelled(each) for each in operator.node.args]
        arguments += [f"{k}={spelled(v)}" for k, v in operator.node.kwargs.items()]
        source = _NODE.format(target=operator.name, arguments=", ".join(arguments))
        return Alone(Node(TORCH, source), [values[name] for name in tensors])


def opinions_on(
    scope: dict[str, Any], alone: Alone, got: list[Array]
) -> list[tuple[str, list[Array]]]:
    """`scope` holds what the node's source defines. What TVM `got` may be as right."""
    import torch

    tensors = scope["tensors"](alone.inputs)
    result = _array(scope["Node"]()(*tensors))
    outputs = result if isinstance(result, list) else [result]
    opinions = [(TorchModel.name, outputs)]
    for node in torch.export.export(scope["Node"](), tensors).graph.nodes:
        if _breaks_ties_otherwise(node, alone.inputs, outputs, got):
            opinions.append((TorchModel.name, got))
    return opinions


def _is_random(node: Any) -> bool:
    """Dropout and attention are tagged as random, even where they drop nothing."""
    import torch

    if torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    given = _arguments(node)
    is_off = any(given.get(name) is False for name in ("train", "training"))
    return not is_off and not any(given.get(name) == 0 for name in ("p", "dropout_p"))


def _breaks_ties_otherwise(
    node: Any, inputs: list[Array], want: list[Array], got: list[Array]
) -> bool:
    """torch doesn't say which of equal elements comes first, unless a sort is stable."""
    if str(node.target).rpartition(".")[0] not in _ORDERINGS:
        return False
    given, [data] = _arguments(node), inputs
    if given.get("stable") or [a.shape for a in got] != [a.shape for a in want]:
        return False
    axis, indices = given["dim"], got[-1]
    if not data.ndim or not ((indices >= 0) & (indices < data.shape[axis])).all():
        return False
    ours, theirs = (np.take_along_axis(data, a[-1], axis) for a in (got, want))
    has_their_values = all(np.array_equal(a, ours, equal_nan=True) for a in got[:-1])
    if given.get("sorted") is False:
        ours, theirs = np.sort(ours, axis), np.sort(theirs, axis)
    are_distinct = bool(np.diff(np.sort(indices, axis), axis=axis).all())
    return (
        has_their_values
        and are_distinct
        and np.array_equal(ours, theirs, equal_nan=True)
    )


def _arguments(node: Any) -> dict[str, Any]:
    """By the names of its operator's schema, with the defaults."""
    formal = node.target._schema.arguments
    defaults = {each.name: each.default_value for each in formal}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def _tensor(array: Array) -> Any:
    import torch

    if array.dtype.name == "bfloat16":
        return torch.tensor(array.astype("float32")).to(torch.bfloat16)
    return torch.tensor(array)


def _array(value: Any) -> Any:
    """A copy, since a later node may write to the tensor."""
    import torch

    if isinstance(value, list | tuple):
        return [_array(each) for each in value]
    if not isinstance(value, torch.Tensor):
        return value
    if value.dtype is torch.bfloat16:
        return value.detach().float().numpy().astype("bfloat16")
    return value.detach().numpy().copy()
