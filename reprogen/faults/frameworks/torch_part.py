"""Some nodes of a torch.export program, as the source of a module of their own."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Sequence
from operator import getitem
from typing import Any

from ...frontend.sources.imports import TORCH
from ...model.graph import Node
from .framework import Alone, Operator, inputs_of_part, is_numeric
from .value_store import ValueStore

_SOURCE = """\
{imports}import torch
from tvm.relax.frontend.torch import from_exported_program

class Node(torch.nn.Module):
    def forward(self, *x):
{body}

def tensors(inputs):
    return {tensors}

def imported(inputs, weights):
    program = torch.export.export(Node(), tensors(inputs){dynamic})
    return from_exported_program(program, run_ep_decomposition=False)
"""
_TENSORS = "tuple(map(torch.tensor, inputs))"
# torch takes none of the types that ml_dtypes adds to NumPy.
_NARROW_TENSORS = (
    "tuple(torch.tensor(a.tolist()).reshape(a.shape).to(getattr(torch, a.dtype.name)) "
    "for a in inputs)"
)


def target_name(target: Any) -> str:
    """As Python."""
    if hasattr(target, "_schema"):
        return f"torch.ops.{target}"
    if hasattr(target, "namespace"):  # such as cond
        return f"torch.ops.{target.namespace}.{target.__name__}"
    return f"{target.__module__.lstrip('_')}.{target.__name__}"


def cut_out(part: Sequence[Operator], values: ValueStore, is_open: bool) -> Alone:
    """It raises a KeyError if PyTorch gave no value for one of their inputs."""
    known = {name: values[name] for name in inputs_of_part(part)}
    arrays = {name: value for name, value in known.items() if is_numeric(value)}
    names = {
        name: _literal(value) for name, value in known.items() if name not in arrays
    }
    names |= {name: f"x[{number}]" for number, name in enumerate(arrays)}
    nodes = [each.node for each in part]
    body = _Body(names, nodes[0].graph.owning_module).of(nodes, nodes[-1])
    examples = {each.name: each for node in nodes for each in node.all_input_nodes}
    axes = [_dynamic_axes(examples[name]) if is_open else {} for name in arrays]
    dynamic = ", ".join("{" + ", ".join(own) + "}" for own in axes)
    is_narrow = any(array.dtype.kind == "V" for array in arrays.values())
    source = _SOURCE.format(
        imports="".join(
            f"import {m}\n" for m in ("math", "operator") if f" {m}." in body
        ),
        body=textwrap.indent(body, " " * 8),
        tensors=_NARROW_TENSORS if is_narrow else _TENSORS,
        dynamic=f", dynamic_shapes=[({dynamic},)]" if any(axes) else "",
    )
    return Alone(Node(TORCH, source, inputs=tuple(arrays.values())))


class _Body:
    """The statements of a function."""

    def __init__(self, names: dict[str, str], module: Any, letter: str = "t") -> None:
        self.names, self.module, self.letter = names, module, letter
        self.lines: list[str] = []

    def of(self, nodes: Iterable[Any], result: Any) -> str:
        for node in nodes:
            arguments = [self._spelled(each) for each in node.args]
            arguments += [f"{k}={self._spelled(v)}" for k, v in node.kwargs.items()]
            call = f"{target_name(node.target)}({', '.join(arguments)})"
            # What TVM gives for an item that the model doesn't use is no fault.
            items = [user.args[1] for user in node.users if user.target is getitem]
            if node is result and len(items) < 2:
                picked = "".join(f"[{item}]" for item in items)
                return "\n".join([*self.lines, f"return {call}{picked}"])
            self.names[node.name] = f"{self.letter}{len(self.lines)}"
            self.lines.append(f"{self.names[node.name]} = {call}")
        if not isinstance(result, list | tuple):
            result = [user for user in result.users if user.target is getitem]
        returned = "".join(f"{self._spelled(each)}, " for each in result)
        return "\n".join([*self.lines, f"return ({returned})"])

    def _spelled(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self._spelled, value))}]"
        if not hasattr(value, "all_input_nodes"):
            return _literal(value)
        if value.name in self.names:
            return self.names[value.name]
        if value.target is getitem:
            return f"{self._spelled(value.args[0])}[{value.args[1]}]"
        return self._branch(getattr(self.module, value.target))

    def _branch(self, branch: Any) -> str:
        """Defines a function for a branch or a loop's body, and gives its name."""
        name, nodes = f"{self.letter}{len(self.lines)}", list(branch.graph.nodes)
        given = (each.name for each in nodes if each.op == "placeholder")
        names = {each: f"{name}_x{number}" for number, each in enumerate(given)}
        head = f"def {name}({', '.join(names.values())}):"
        calls = [
            n for n in nodes if n.op == "call_function" and n.target is not getitem
        ]
        body = _Body(names, branch, f"{name}_").of(calls, nodes[-1].args[0])
        self.lines.append(f"{head}\n{textwrap.indent(body, '    ')}")
        return name


def _literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if isinstance(value, list):  # of tensors, which are somebody's data
        raise KeyError("a tuple of tensors")
    return "'cpu'" if type(value).__name__ == "device" else repr(value)


def _dynamic_axes(node: Any) -> list[str]:
    sizes = enumerate(node.meta["val"].shape)
    return [f"{n}: torch.export.Dim.AUTO" for n, s in sizes if not isinstance(s, int)]
