"""What a script states, as the constants at its top."""

from __future__ import annotations

import io
import pickle
from dataclasses import asdict
from typing import Any

from ..model.reproducer import Arg, Script, StoredInputs, StoredModule
from .layout import FORMAT
from .requirements import tvm_packages

Constants = dict[str, Any]
"""Literals by name, in the order of the script."""

OPTIONAL = {
    "SOURCES",
    "CALLS",
    "TUNED_AT",
    "TIR_PIPELINE",
    "MUST_BE_FINITE",
    "PASS_CONTEXT",
    "RECORDED_TVM",
    "EXPECTED_FAILURE",
    "INPUTS",
    "PASS_TARGET",
    "FRAMEWORK",
    "CONSTANTS",
    "DTYPES",
    "CHECKS_TYPES",
    "VALUES",
}


def constants_of(script: Script) -> Constants:
    """Its kernel, its arguments and its code are not among them."""
    own = _of_module(script, script.module) if script.module else _of_kernel(script)
    constants = {"FORMAT": FORMAT, **own}
    constants["PASS_CONTEXT"] = script.pass_context or None
    constants["RECORDED_TVM"] = _recorded_tvm(script)
    constants["EXPECTED_FAILURE"] = _expected_failure(script)
    constants["VALUES" if script.module else "INPUTS"] = _stored(script.inputs)
    return {k: v for k, v in constants.items() if v is not None or k not in OPTIONAL}


def _of_kernel(script: Script) -> Constants:
    pair, calls = script.pair, script.real_calls
    return {
        "MODEL_NAME": pair.model_name,
        "RELAX_FUNC_NAME": pair.relax_func,
        "PRIM_FUNC_NAME": pair.prim_func,
        "FUNC_HASH": script.func_hash,
        "WEIGHT": pair.calls or int(calls is None),
        "SOURCES": list(pair.sources) or None,
        "TARGET": str(script.target),
        "SCHEDULE": script.schedule,
        "DYM_VAR_DICT": pair.variables,
        "BOUNDS": list(pair.bounds),
        "SAMPLES": list(script.samples),
        # An empty list says that nothing called it.
        "CALLS": None if calls is None else [asdict(each) for each in calls],
        "TUNED_AT": script.tuned_at or None,
        "TIR_PIPELINE": (
            None if script.tir_pipeline == "default" else script.tir_pipeline
        ),
        "MUST_BE_FINITE": script.must_be_finite or None,
    }


def _of_module(script: Script, module: StoredModule) -> Constants:
    constants: Constants = {
        "KIND": script.pair.model_name,
        "NAME": script.pair.prim_func,
        "FUNC_HASH": script.func_hash,
        "TARGET": str(script.target),
        "PASS_TARGET": module.pass_target,
        "FRAMEWORK": module.framework,
        "CONSTANTS": module.constants if script.pair.kernel else None,
        "DTYPES": module.dtypes or None,
    }
    if module.node:
        constants.update(WEIGHTS=module.weights, INPUTS=module.node_inputs)
    if call := module.call:
        constants.update(FUNCTION=call.function, INPUTS=call.inputs)
        constants.update(EXPECTED=call.expected, RTOL=call.rtol, SPARE=call.spare)
        constants.update(CHECKS_TYPES=call.checks_types or None, LOWERING=call.lowering)
    return constants


def _stored(inputs: StoredInputs | None) -> dict[str, Any] | None:
    if not inputs:
        return None
    given = asdict(inputs) | {"npz": inputs.npz and list(inputs.npz)}
    return {key: each for key, each in given.items() if each is not None}


def _recorded_tvm(script: Script) -> dict[str, Any] | None:
    if not (recorded := script.recorded_tvm):
        return None
    return asdict(recorded) | {"packages": tvm_packages(recorded)}


def _expected_failure(script: Script) -> dict[str, Any] | None:
    if not (failure := script.expected_failure):
        return None
    cause = failure.cause.without_numbers() if script.is_private else failure.cause
    return {
        "target_kind": script.target.kind.value,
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
