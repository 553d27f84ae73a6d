"""Inputs that TVM reads itself: its JSON, ONNX, and torch.export archives."""

from __future__ import annotations

import contextlib
import importlib
import json
import sys
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...system.errors import ReprogenError, describe
from ...system.files import require_file
from ..extract.adapter import graphs_of, operator, walk
from .onnx_data import load_external_data

MAX_MODEL_BYTES = 64 << 30
_REFUSED = "`reprogen verify` names the nodes, and writes a report for each."


def load_json(text: str, label: str) -> Any:
    import tvm

    try:
        graph = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ReprogenError(
            f"{label}: not valid JSON, or cut short ({describe(error)}). Save it again with "
            "tvm.ir.save_json(mod)."
        ) from None
    if not isinstance(graph, dict) or "nodes" not in graph:
        raise ReprogenError(
            f"{label}: this JSON is not TVM's. Save the module with tvm.ir.save_json(mod)."
        )
    with _importing(
        label,
        "JSON loads only in the TVM version that saved it: use that, or TVMScript.",
    ):
        return tvm.ir.load_json(text)


def load_onnx(path: Path, input_shapes: Mapping[str, Sequence[int]]) -> Any:
    require_file(path, 2 << 30)  # protobuf's own limit
    onnx = _extra("onnx", path)
    from tvm.relax.frontend.onnx import from_onnx

    with _importing(str(path), "It is not ONNX, or it was cut short: export it again."):
        model = onnx.load(path, load_external_data=False)
        if not model.graph.node:
            raise ValueError("the graph is empty")
        load_external_data(model, path)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = {
        each.name: [
            dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?"
            for dim in each.type.tensor_type.shape.dim
        ]
        for each in model.graph.input
        if each.name not in weights
    }
    spelled = {
        name: f"{name}={','.join(map(str, dims))}" for name, dims in inputs.items()
    }
    for name, shape in input_shapes.items():
        if name not in inputs or len(inputs[name]) not in (0, len(shape)):
            raise ReprogenError(
                f"{path}: --input-shape {name} fits no input. The inputs are: {' '.join(spelled.values())}."
            )
    dynamic = [
        n
        for n, dims in inputs.items()
        if n not in input_shapes and any(isinstance(d, str) for d in dims)
    ]
    advice = _REFUSED
    if dynamic:
        flags = " ".join(f"--input-shape {spelled[name]}" for name in dynamic)
        advice = f"TVM may need fixed sizes: put numbers in {flags}. {_REFUSED}"
    with _importing(str(path), advice):
        shapes = {name: list(shape) for name, shape in input_shapes.items()}
        return _for_inference(from_onnx(model, shape_dict=shapes))


def load_torch(path: Path) -> Any:
    require_file(path, MAX_MODEL_BYTES)
    advice = "Save it with torch.export.save(torch.export.export(model, args), FILE)."
    if not zipfile.is_zipfile(path):
        raise ReprogenError(
            f"{path}: not a torch.export archive, or cut short. {advice}"
        )
    torch = _extra("torch", path)
    from tvm.relax.frontend.torch import from_exported_program

    with _importing(str(path), advice):
        program = torch.export.load(path)
    with _importing(str(path), _REFUSED):
        return _for_inference(from_exported_program(program, keep_params_as_input=True))


def _for_inference(module: Any) -> Any:
    """Batch norm and its kin as plain arithmetic, which then fuses with its neighbours."""
    import tvm

    calls = (node for _, function in graphs_of(module) for node in walk(function))
    if any(operator(c) == "relax.nn.batch_norm" and c.attrs.training for c in calls):
        return module  # the pass would give it the running mean in place of the batch's
    return tvm.relax.transform.DecomposeOpsForInference()(module)


def _extra(name: str, path: Path) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ReprogenError(
            f"{path}: reading it needs {name}, as in reprogen's extra {name!r}. "
            f"Run: {sys.executable} -m pip install {name}"
        ) from None


@contextlib.contextmanager
def _importing(label: str, advice: str) -> Iterator[None]:
    try:
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except ReprogenError:
        raise
    except Exception as error:
        raise ReprogenError(
            f"{label}: can't be imported: {describe(error).rstrip('.')}. {advice}"
        ) from None
