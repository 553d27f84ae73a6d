"""Chooses the framework: for a model, and for a part of one that is only source by now."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from ...frontend.sources.imports import ONNX, Import
from ...model.graph import Array, Node
from . import onnx_model, onnx_source, torch_model
from .framework import SourceModel


def source_model(imported: Import) -> SourceModel:
    is_onnx = imported.framework == ONNX
    return (onnx_model.OnnxModel if is_onnx else torch_model.TorchModel)(imported)


def imported_by_tvm(node: Node) -> Any:
    return _scope(node)["imported"](node.inputs, node.weights)


def opinions_on(node: Node, got: list[Array]) -> Iterator[tuple[str, list[Array]]]:
    """Each right result, after who says so. What TVM `got` may be among them."""
    if node.framework == ONNX:
        return onnx_model.opinions_on(_scope(node), node, got)
    return torch_model.opinions_on(_scope(node), node, got)


def refitted(node: Node) -> Node:
    """After its inputs have shrunk. A torch module has no sizes of its own."""
    return onnx_source.refitted(node, _scope(node)) if node.framework == ONNX else node


def prepare_for(node: Node) -> None:
    """Pays once for the imports that each child process would otherwise make again."""
    _scope(node)
    with contextlib.suppress(ImportError):
        importlib.import_module(
            "onnxruntime" if node.framework == ONNX else "torch._dynamo"
        )


def _scope(node: Node) -> dict[str, Any]:
    exec(node.source, scope := {"__name__": "node"})
    return scope
