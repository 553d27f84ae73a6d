"""A program from torch.export, as PyTorch runs it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from operator import getitem
from typing import Any

from ..model.graph import Array, Node
from ..sources.imports import TORCH, Import, torch_label
from .framework import Alone, Operator, UnavailableError, Values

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
        self.outputs = imported.output_names()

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
            if torch.Tag.nondeterministic_seeded in each.node.target.tags:
                if "attention" not in each.name and "dropout" not in each.name:
                    raise UnavailableError(f"{each.name} draws random numbers")
        stored = {**self.program.state_dict, **self.program.constants}
        given, args = iter(inputs), []
        for spec in self.program.graph_signature.input_specs:
            is_given = spec.kind.name == "USER_INPUT"
            args.append(_tensor(next(given)) if is_given else stored[spec.target].cpu())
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


def opinions_on(scope: dict[str, Any], alone: Alone) -> list[tuple[str, list[Array]]]:
    """`scope` holds what the node's source defines."""
    result = _array(scope["Node"]()(*scope["tensors"](alone.inputs)))
    return [(TorchModel.name, result if isinstance(result, list) else [result])]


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
