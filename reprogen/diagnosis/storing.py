"""A Relax module in the form that a script holds, and back."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..engine.graphs import parse_module
from ..extract.adapter import (
    as_tvmscript,
    graphs_of,
    tensor_of,
    type_of,
    with_constants,
)
from ..model.graph import Array, Graph, ones
from .tensors import bytes_of

Replacer = Callable[[Array], Array]
_SMALL_CONSTANT = 64


def graph_of(module: Any, stand_in: Replacer = lambda array: array) -> Graph:
    """As TVMScript if that parses back to the same module, else as TVM's JSON."""
    import tvm_ffi

    module = _without_stored_weights(module)
    with contextlib.suppress(Exception):  # TVM's printer and parser have gaps
        graph = _as_text(module)
        if tvm_ffi.structural_equal(module_of(graph), module):
            return Graph(graph.text, tuple(map(stand_in, graph.constants)))
    return json_graph(module, stand_in)


def text_graph(module: Any, stand_in: Replacer) -> Graph:
    return _as_text(_without_stored_weights(module), stand_in)


def json_graph(module: Any, stand_in: Replacer) -> Graph:
    import tvm

    def replaced(constant: Any) -> Any:
        if (tensor := tensor_of(constant)) is None or not tensor.shape:
            return constant
        array = np.ascontiguousarray(stand_in(tensor.numpy()))
        return tvm.relax.const(array, array.dtype.name)

    changed = with_constants(_without_stored_weights(module), replaced)
    return Graph(tvm.ir.save_json(changed) + "\n")


def module_of(graph: Graph) -> Any:
    arrays = {str(n): np.ascontiguousarray(a) for n, a in enumerate(graph.constants)}
    return parse_module({"MODULE": graph.text, "CONSTANTS": list(arrays)}, arrays)


def ones_if_large(array: Array) -> Array:
    is_large = array.size > _SMALL_CONSTANT
    return ones(array.shape, array.dtype.name) if is_large else array


def made_up(array: Any) -> Any:
    """Seeded floats in place of the program's finite ones. They keep a common sign."""
    if isinstance(array, list):
        return [made_up(each) for each in array]
    if not isinstance(array, np.ndarray) or "float" not in array.dtype.name:
        return array
    low = 0.25 if (array >= 0).all() else -1
    values = np.random.default_rng(array.shape).uniform(low, 1, array.shape)
    values = values / np.sqrt(np.prod(array.shape[1:]))
    return np.where(np.isfinite(array), values, array).astype(array.dtype)


def constant_bytes(module: Any) -> int:
    sizes = {}

    def count(constant: Any) -> Any:
        if (tensor := tensor_of(constant)) is not None:
            sizes[tensor.__chandle__()] = bytes_of(tensor)
        return constant

    with_constants(module, count)
    return sum(sizes.values())


def _as_text(module: Any, stand_in: Replacer = lambda array: array) -> Graph:
    """The printer is slow to write out weights, so each gives way to its own number."""
    import tvm

    tensors: list[Any] = []
    markers: dict[int, Any] = {}

    def numbered(constant: Any) -> Any:
        if (tensor := tensor_of(constant)) is None or not tensor.shape:
            return constant
        if (key := constant.__chandle__()) not in markers:
            markers[key] = _marker(constant, len(tensors))
            tensors.append(tensor)
        return markers[key]

    text = as_tvmscript(with_constants(module, numbered))
    saved = re.search(r'(?ms)^metadata = (tvm\.ir\.load_json\(""".*?"""\))\n', text)
    if not saved:
        return Graph(text.strip() + "\n")
    [items] = eval(saved[1], {"tvm": tvm}).values()
    numbers = (tensor_of(item).numpy().item() for item in items)
    arrays = [stand_in(tensors[number].numpy()) for number in numbers]
    return Graph(text.replace(saved[0], "").strip() + "\n", tuple(arrays))


def _marker(constant: Any, number: int) -> Any:
    """A constant of one number that claims the type of `constant`."""
    import tvm

    return type(constant)(tvm.runtime.tensor(np.array([number])), type_of(constant))


def _without_stored_weights(module: Any) -> Any:
    """A frontend leaves them in an attribute, for the caller to pass as inputs."""
    bare = module.clone()
    for var, function in graphs_of(module):
        if "params" in function.attrs:
            bare[var] = function.without_attr("params")
    return bare
