"""A script's text back to a Reproducer. Scripts come from strangers: nothing is executed."""

from __future__ import annotations

import ast
import contextlib
import io
import pickle
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ..model.analysis import Analysis
from ..model.failure import Failure
from ..model.formulas import Sizes
from ..model.reproducer import (
    Arg,
    Case,
    Pair,
    RealCalls,
    Reproducer,
    StoredInputs,
    TvmVersions,
)
from ..model.target import Target
from ..model.validation import validated
from ..system.errors import ReprogenError, describe
from .analysis_literal import analysis_fields
from .constants import Constants
from .layout import FORMAT, MARKER, split_at_marker
from .travel import read_script_text

_T = TypeVar("_T")
_GET_ANOTHER = "Generate it again, or ask for it as an attachment."


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(
            f"a pickle names {module}.{name}, which is not plain data"
        )


def is_script(text: str) -> bool:
    """Whether `text` claims to be a script, whole or not."""
    return MARKER in text or ("\nFUNC_HASH = " in text and "\nKERNEL = " in text)


def read_file(path: Path) -> Reproducer:
    return read(read_script_text(path), str(path))


def read(text: str, name: str) -> Reproducer:
    if f"\n{MARKER}\n" not in text:
        raise ReprogenError(
            f"{name}: not a reprogen script, or cut short. {_GET_ANOTHER}"
        )
    try:
        constants = constants_in(split_at_marker(text)[0])
        if constants["FORMAT"] <= FORMAT:
            return _reproducer(constants)
    except Exception as error:  # a damaged pickle can raise nearly anything
        missing = isinstance(error, KeyError)
        cause = f"{error} is missing" if missing else describe(error)
        raise ReprogenError(
            f"{name}: the script is damaged ({cause}). {_GET_ANOTHER}"
        ) from None
    raise ReprogenError(
        f"{name}: script format {constants['FORMAT']} is newer than this reprogen's "
        f"({FORMAT}). Upgrade reprogen."
    )


def assignments_in(source: str) -> dict[str, ast.Assign]:
    return {
        node.targets[0].id: node
        for node in ast.parse(source).body
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }


def constants_in(source: str) -> Constants:
    found = {}
    for name, node in assignments_in(source).items():
        with contextlib.suppress(ValueError):  # no literal: a user's own addition
            found[name] = ast.literal_eval(node.value)
    return found


def _reproducer(constants: Constants) -> Reproducer:
    def get(name: str, kind: type[_T]) -> _T:
        try:
            return validated(_as_fields(name, constants), kind)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def optional(name: str, kind: type[_T]) -> _T | None:
        return None if constants.get(name) is None else get(name, kind)

    called = constants["RELAX_FUNC_NAME"] is not None
    pair = Pair(
        model_name=get("MODEL_NAME", str),
        relax_func=get("RELAX_FUNC_NAME", str) if called else None,
        prim_func=get("PRIM_FUNC_NAME", str),
        kernel=_block(get("KERNEL", str)),
        cases=tuple(_case(case) for case in constants["INPUT_ARGS"]),
        variables=get("DYM_VAR_DICT", dict[str, str]),
        bounds=get("BOUNDS", tuple[str, ...]),
        sources=optional("SOURCES", tuple[str, ...]) or (),
    )
    schedules = optional("SCHEDULES", dict[str, str]) or {}
    reference = optional("REFERENCE", str)
    return Reproducer(
        pair=pair,
        func_hash=get("FUNC_HASH", str),
        samples=get("SAMPLES", tuple[Sizes, ...]),
        analysis=get("ANALYSIS", Analysis),
        target=Target(get("TARGET", str)),
        schedule=get("SCHEDULE", str),
        schedules={name: _block(text) for name, text in schedules.items()},
        tuned_at=optional("TUNED_AT", dict[str, Sizes]) or {},
        pass_context=optional("PASS_CONTEXT", dict[str, Any]) or {},
        tir_pipeline=optional("TIR_PIPELINE", str) or "default",
        real_calls=optional("CALLS", tuple[RealCalls, ...]),
        must_be_finite=bool(constants.get("MUST_BE_FINITE")),
        reference=reference and _block(reference),
        inputs=optional("INPUTS", StoredInputs),
        recorded_tvm=optional("RECORDED_TVM", TvmVersions),
        expected_failure=optional("EXPECTED_FAILURE", Failure),
    )


def _as_fields(name: str, constants: Constants) -> Any:
    """Two constants are spelled more briefly than their classes are laid out."""
    value = constants[name]
    if name == "EXPECTED_FAILURE":
        cause = {"phrases": value["phrases"], "text": value["error"]}
        return {"stage": value["stage"], "cause": cause}
    if name != "ANALYSIS":
        return value
    calls = [_case(case) for case in constants["INPUT_ARGS"]]
    source = constants.get("NUMPY_KERNEL")
    return analysis_fields(value, calls) | {"numpy_kernel": source and _block(source)}


def _case(case: dict[str, Any]) -> Case:
    return Case(
        tuple(_arg(data) for data in case["args"]),
        validated(case["calls"], int),
        validated(case["outputs"], tuple[int, ...]),
    )


def _arg(data: bytes) -> Arg:
    shape, dtype, *scalar = _PlainUnpickler(io.BytesIO(data)).load()
    arg = validated({"dtype": dtype, "shape": shape}, Arg)
    if scalar and not isinstance(scalar[0], int | float | str | None):
        raise TypeError(f"a {type(scalar[0]).__name__} is no scalar")
    return Arg(arg.dtype, arg.shape, *scalar)


def _block(text: str) -> str:
    return text.removeprefix("\n")
