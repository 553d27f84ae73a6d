"""A Relax module in the form that a script holds, and back.

In both forms the tensors are kept apart from the text, so that they can be replaced by
stand-ins, or go into a private file.
"""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from ...frontend.extract.adapter import (
    as_tvmscript,
    graphs_of,
    kind,
    operator,
    tensor_of,
    type_of,
    walk,
    with_constants,
)
from ...frontend.extract.install import tvm_versions
from ...harness.helpers.relax import parse_module
from ...model.failure import Cause
from ...model.finding import Kind
from ...model.graph import Array, Graph, GraphReproducer, Input, ones
from .history import Step
from .report import PassFailure
from .tensors import bytes_of, is_tensor, is_tuple

Reader = Callable[[Any], Array]
"""Gives the array to store for a tensor."""
# Elements. A constant this small may give a shape or an axis, so its values matter.
_SMALL_CONSTANT = 64
# An ImportError ends the script with 125, since it says nothing of the pass.
_NO_SOURCE = (
    'raise ImportError("The pass has no source. Define it here, as the_pass.")\n'
)
_NOT_FINITE = re.compile(r'R\.const\("(-?inf|nan)"')
"""TVM prints such a constant as text, which its parser refuses."""
_TAKES_SHAPES_FROM = {"relax.tensor_to_shape": 0, "relax.dynamic_strided_slice": 1}
"""By operator: the first of its arguments that give a shape."""


def as_it_is(tensor: Any) -> Array:
    """Ones stay as small as `ones_if_large` has made them."""
    array = tensor.numpy()
    is_all_ones = array.size > _SMALL_CONSTANT and (array == 1).all()
    return ones(array.shape, array.dtype.name) if is_all_ones else array


def ones_if_large(tensor: Any) -> Array:
    is_large = np.prod(tensor.shape) > _SMALL_CONSTANT
    return ones(tuple(tensor.shape), str(tensor.dtype)) if is_large else tensor.numpy()


def graph_of(module: Any) -> Graph:
    """As TVMScript if that parses back to the same module, else as TVM's JSON."""
    import tvm_ffi

    with contextlib.suppress(Exception):  # TVM's printer and parser have gaps
        graph = text_graph(module)
        if tvm_ffi.structural_equal(module_of(graph), _without_stored_weights(module)):
            return graph
    return json_graph(module)


def text_graph(module: Any, read: Reader = as_it_is) -> Graph:
    import tvm

    numbered, tensors = _with_numbered_constants(module)
    text = _NOT_FINITE.sub(r'R.const(float("\1")', as_tvmscript(numbered))
    saved = re.search(r'(?ms)^metadata = (tvm\.ir\.load_json\(""".*?"""\))\n', text)
    if not saved:
        return Graph(text.strip() + "\n")
    [items] = eval(saved[1], {"tvm": tvm}).values()
    arrays = [read(tensors[tensor_of(item).numpy().item()]) for item in items]
    return Graph(text.replace(saved[0], "").strip() + "\n", tuple(arrays))


def json_graph(module: Any, read: Reader = as_it_is) -> Graph:
    """Where a tensor's bytes would be, it has that tensor's number among the constants."""
    import tvm

    numbered, tensors = _with_numbered_constants(module)
    saved, arrays = json.loads(tvm.ir.save_json(numbered)), list[Array]()
    for node in saved["nodes"]:
        if (
            node["type"] == "ir.SourceName"
        ):  # of the file that the module was parsed from
            node["data"] = PurePath(node["data"]).name
        elif node["type"] == "ffi.Tensor":
            alone = json.dumps(saved | {"root_index": 0, "nodes": [node]})
            if (tensor := tvm.ir.load_json(alone)).shape:
                node["data"] = len(arrays)
                arrays.append(read(tensors[tensor.numpy().item()]))
    return Graph(json.dumps(saved, separators=(",", ":")) + "\n", tuple(arrays))


def failure_of_a_pass(cause: Cause, module: Any, step: Step) -> PassFailure:
    """Large constants become ones."""
    graphs = []
    with contextlib.suppress(Exception):  # TVM's printer has gaps
        graphs.append(text_graph(module, ones_if_large))
    graphs.append(json_graph(module, ones_if_large))
    settings = step.pass_context, step.target
    candidates = [
        GraphReproducer(
            Kind.PASS, step.name, graph, cause, tvm_versions(), source, *settings
        )
        for graph in graphs
        for source in step.sources() or [_NO_SOURCE]
    ]
    shapes = [array for _, each in graphs_of(module) for array in shapes_in(each)]
    return PassFailure(cause, step.name, candidates, shapes, step.whose)


def module_of(graph: Graph) -> Any:
    return parse_module(graph.text, list(map(np.ascontiguousarray, graph.constants)))


def shapes_in(function: Any, inputs: Sequence[Input] = ()) -> list[Array]:
    """Those of its constants and inputs that only say what shape a result has."""
    given, found = dict(zip(function.params, inputs, strict=False)), []
    for node in walk(function):
        if (first := _TAKES_SHAPES_FROM.get(operator(node) or "")) is not None:
            for arg in node.args[first:]:
                tensor = tensor_of(arg)
                found.append(given.get(arg) if tensor is None else tensor.numpy())
    return [each for each in found if isinstance(each, np.ndarray)]


def constant_bytes(module: Any) -> int:
    sizes = {}

    def count(constant: Any) -> Any:
        if (tensor := tensor_of(constant)) is not None:
            sizes[tensor.__chandle__()] = bytes_of(tensor)
        return constant

    with_constants(module, count)
    return sum(sizes.values())


def _with_numbered_constants(module: Any) -> tuple[Any, list[Any]]:
    """TVM is slow to write out weights, so each gives way to its own number in the list."""
    import tvm

    tensors: list[Any] = []
    markers: dict[int, Any] = {}

    def numbered(constant: Any) -> Any:
        if (tensor := tensor_of(constant)) is None or not tensor.shape:
            return constant
        if (key := constant.__chandle__()) not in markers:
            number = tvm.runtime.tensor(np.array([len(tensors)]))
            markers[key] = type(constant)(number, type_of(constant))
            tensors.append(tensor)
        return markers[key]

    return with_constants(_without_stored_weights(module), numbered), tensors


def _without_stored_weights(module: Any) -> Any:
    """A frontend leaves them in an attribute, for the caller to pass as inputs."""
    bare = module.clone()
    for var, function in graphs_of(module):
        for name in _attributes_with_tensors(function):
            bare[var] = bare[var].without_attr(name)
    for name in _attributes_with_tensors(module):
        bare = bare.without_attr(name)
    return bare


def _attributes_with_tensors(owner: Any) -> list[str]:
    return [str(name) for name, value in owner.attrs.items() if _has_tensors(value)]


def _has_tensors(value: Any) -> bool:
    if kind(value) == "Map":
        return any(map(_has_tensors, value.values()))
    return any(map(_has_tensors, value)) if is_tuple(value) else is_tensor(value)
