"""A Reproducer as a script's constants: what the renderer writes and the harness reads."""

from __future__ import annotations

import io
import pickle
from dataclasses import asdict
from typing import Any

from ..model.analysis import Analysis
from ..model.reproducer import Arg, Reproducer, StoredInputs
from .analysis_literal import analysis_literal
from .layout import FORMAT
from .requirements import tvm_packages

Constants = dict[str, Any]
"""Literals by name, in the order of the script."""


def constants_of(reproducer: Reproducer) -> Constants:
    pair, numpy_kernel = reproducer.pair, reproducer.analysis.numpy_kernel
    pipeline = reproducer.tir_pipeline
    constants: Constants = {
        "FORMAT": FORMAT,
        "MODEL_NAME": pair.model_name,
        "RELAX_FUNC_NAME": pair.relax_func,
        "PRIM_FUNC_NAME": pair.prim_func,
        "FUNC_HASH": reproducer.func_hash,
        "WEIGHT": pair.calls or int(reproducer.real_calls is None),
        "SOURCES": list(pair.sources),
        "TARGET": str(reproducer.target),
        "SCHEDULE": reproducer.schedule,
        "DYM_VAR_DICT": pair.variables,
        "BOUNDS": list(pair.bounds),
        "SAMPLES": list(reproducer.samples),
        "CALLS": [asdict(each) for each in reproducer.real_calls or ()],
        "TUNED_AT": reproducer.tuned_at,
        "TIR_PIPELINE": pipeline if pipeline != "default" else None,
        "MUST_BE_FINITE": reproducer.must_be_finite,
        "PASS_CONTEXT": reproducer.pass_context,
        "RECORDED_TVM": _recorded_tvm(reproducer),
        "EXPECTED_FAILURE": _expected_failure(reproducer),
        "INPUT_ARGS": [
            {
                "calls": case.calls,
                "outputs": list(case.outputs),
                "args": [pickle_of(arg) for arg in case.args],
            }
            for case in pair.cases
        ],
        # A block of text starts on the line after its name.
        "KERNEL": f"\n{pair.kernel}",
        "SCHEDULES": {name: f"\n{text}" for name, text in reproducer.schedules.items()},
        "REFERENCE": reproducer.reference and f"\n{reproducer.reference}",
        "NUMPY_KERNEL": numpy_kernel and f"\n{numpy_kernel}",
        "ANALYSIS": literal(reproducer.analysis),
        "INPUTS": literal(reproducer.inputs),
    }
    if reproducer.real_calls is None:  # an empty list says that nothing called it
        del constants["CALLS"]
    return {k: v for k, v in constants.items() if v or k not in _OPTIONAL}


_OPTIONAL = {
    "SOURCES",
    "TUNED_AT",
    "TIR_PIPELINE",
    "MUST_BE_FINITE",
    "PASS_CONTEXT",
    "RECORDED_TVM",
    "EXPECTED_FAILURE",
    "SCHEDULES",
    "REFERENCE",
    "NUMPY_KERNEL",
    "INPUTS",
}


def literal(value: object) -> Any:
    """A part of the model as a script spells it. Anything else is left as it is."""
    if isinstance(value, Analysis):
        return analysis_literal(value)
    if isinstance(value, StoredInputs):
        given = asdict(value) | {"npz": value.npz and list(value.npz)}
        return {key: each for key, each in given.items() if each is not None}
    return value


def _recorded_tvm(reproducer: Reproducer) -> dict[str, Any] | None:
    if not (recorded := reproducer.recorded_tvm):
        return None
    return asdict(recorded) | {"packages": tvm_packages(recorded)}


def _expected_failure(reproducer: Reproducer) -> dict[str, Any] | None:
    if not (failure := reproducer.expected_failure):
        return None
    cause = failure.cause.without_numbers() if reproducer.is_private else failure.cause
    return {
        "target_kind": reproducer.target.kind.value,
        "stage": failure.stage and failure.stage.value,
        "error": cause.text,
        "phrases": list(failure.cause.phrases),
    }


def pickle_of(arg: Arg) -> bytes:
    """Without pickle's memo, equal values give equal bytes."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=0)
    pickler.fast = True
    if arg.shape is None:
        pickler.dump((None, arg.dtype, arg.value))
    else:
        pickler.dump((arg.shape, arg.dtype))
    return stream.getvalue()
