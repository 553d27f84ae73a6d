"""ONNX Runtime, and ONNX's reference evaluator where that lacks something."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...system.errors import describe
from .framework import UnavailableError

RUNTIME, REFERENCE = "ONNX Runtime", "ONNX's reference evaluator"
_UNSUPPORTED = re.compile(
    "NOT_IMPLEMENTED|not a registered|[Oo]fficial support|Unsupported model IR|not installed"
)
"""How ONNX Runtime says that the gap is its own."""


def opinions(model: Any, feeds: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """Of each evaluator that can run it. After the last, it raises."""
    reasons = []
    for name, evaluate in ((RUNTIME, by_the_runtime), (REFERENCE, _by_the_reference)):
        try:
            outputs = evaluate(model, feeds)
        except Exception as error:
            reasons.append(f"{name}: {describe(error)}")
        else:
            yield name, outputs
    raise UnavailableError("; ".join(reasons))


def by_the_runtime(model: Any, feeds: Mapping[str, Any]) -> list[Any]:
    return _as_arrays(_session(model).run(None, dict(feeds)))


def _by_the_reference(model: Any, feeds: Mapping[str, Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    return _as_arrays(ReferenceEvaluator(model).run(None, dict(feeds)))


def loads(model: Any) -> bool:
    return _error_in_loading(model) is None


def why_invalid(model: Any) -> str | None:
    """The checker alone is too strict: it refuses many a model that runs."""
    import onnx

    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        refusal = _error_in_loading(model)
        if refusal and not _UNSUPPORTED.search(refusal):
            return f"ONNX's checker and ONNX Runtime both refuse it: {describe(error)}"
    return None


def _error_in_loading(model: Any) -> str | None:
    try:
        _session(model)
    except Exception as error:
        return describe(error)
    return None


def _session(model: Any) -> Any:
    if not importlib.util.find_spec("onnxruntime"):
        raise ImportError("it is not installed; pip install onnxruntime")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = (
        onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    )
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.enable_cpu_mem_arena = False  # which would hold on to every output
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _as_arrays(outputs: Any) -> list[Any]:
    """A list is a sequence, and None an empty optional."""
    return [o if isinstance(o, list | None) else np.asarray(o) for o in outputs]
