"""A script's text back to a Reproducer. Scripts come from strangers: nothing is executed."""

from __future__ import annotations

import ast
import contextlib
import io
import pickle
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ..errors import ReprogenError, describe
from ..files import read_text
from ..model import Arg, Case, Pair, Reproducer
from .layout import FORMAT, MARKER

_T = TypeVar("_T")


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(
            f"a pickle names {module}.{name}, which is not plain data"
        )


def is_script(text: str) -> bool:
    """Whether `text` claims to be a script, whole or not."""
    return MARKER in text or ("\nFUNC_HASH = " in text and "\nKERNEL = " in text)


def read_file(path: Path) -> Reproducer:
    return read(read_text(path), str(path))


def scripts_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.py") if path.is_file())


def constants(text: str) -> dict[str, Any]:
    """The literals assigned above the harness."""
    found = {}
    for node in ast.parse(text.rpartition(f"\n{MARKER}\n")[0]).body:
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            with contextlib.suppress(ValueError):  # a user's own addition
                found[node.targets[0].id] = ast.literal_eval(node.value)
    return found


def read(text: str, name: str) -> Reproducer:
    if f"\n{MARKER}\n" not in text:
        raise ReprogenError(
            f"{name}: not a reprogen script, or cut short. Generate it again."
        )
    try:
        values = constants(text)
        if values["FORMAT"] <= FORMAT:
            return _reproducer(values)
    except Exception as error:  # a damaged pickle can raise nearly anything
        cause = (
            f"{error} is missing" if isinstance(error, KeyError) else describe(error)
        )
        raise ReprogenError(
            f"{name}: the script is damaged ({cause}). Generate it again."
        ) from None
    raise ReprogenError(
        f"{name}: script format {values['FORMAT']} is newer than this reprogen's "
        f"({FORMAT}). Upgrade reprogen."
    )


def _reproducer(values: dict[str, Any]) -> Reproducer:
    relax_func, reference = values["RELAX_FUNC_NAME"], values.get("REFERENCE")
    pair = Pair(
        model_name=_typed(values["MODEL_NAME"], str),
        relax_func=relax_func if relax_func is None else _typed(relax_func, str),
        prim_func=_typed(values["PRIM_FUNC_NAME"], str),
        kernel=_block(values["KERNEL"]),
        cases=tuple(
            Case(
                tuple(map(_arg, case["args"])),
                _typed(case["calls"], int),
                tuple(case["outputs"]),
            )
            for case in values["INPUT_ARGS"]
        ),
        variables=dict(values["DYM_VAR_DICT"]),
        bounds=tuple(values["BOUNDS"]),
    )
    return Reproducer(
        pair=pair,
        func_hash=_typed(values["FUNC_HASH"], str),
        samples=tuple(map(dict, values["SAMPLES"])),
        analysis=dict(values["ANALYSIS"]),
        target=_typed(values["TARGET"], str),
        schedule=_typed(values["SCHEDULE"], str),
        schedules={
            key: _block(text) for key, text in values.get("SCHEDULES", {}).items()
        },
        reference=reference and _block(reference),
        inputs=values.get("INPUTS"),
        tuned_at=dict(values.get("TUNED_AT", {})),
        pass_context=dict(values.get("PASS_CONTEXT", {})),
    )


def _arg(data: bytes) -> Arg:
    shape, dtype, *value = _PlainUnpickler(io.BytesIO(data)).load()
    for item in (*(shape or ()), *value):
        if not isinstance(item, int | float | str | None):
            raise TypeError(f"a {type(item).__name__} is no size")
    return Arg(_typed(dtype, str), shape if shape is None else tuple(shape), *value)


def _block(value: object) -> str:
    return _typed(value, str).removeprefix("\n")


def _typed(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value
