"""A script's text back to a Script. Scripts come from strangers: nothing is executed."""

from __future__ import annotations

import ast
import io
import pickle
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from ..kernel.text.digest import module_hash
from ..model.failure import Failure
from ..model.formulas import Sizes
from ..model.reproducer import (
    Arg,
    Case,
    Fit,
    Pair,
    RealCalls,
    Script,
    StoredCall,
    StoredInputs,
    StoredModule,
    TvmVersions,
)
from ..model.target import Target
from ..model.validation import validated
from ..system.errors import ReprogenError, describe
from .carried import source_of
from .layout import FORMAT, MARKER, split_at_marker, without_helpers
from .old_formats import MODULE_MARKER, in_format_3
from .statements import constants_in, statements_in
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
    has_marker = MARKER in text or MODULE_MARKER in text
    return has_marker or ("\nFUNC_HASH = " in text and "\nKERNEL = " in text)


def read_file(path: Path) -> Script:
    return read(read_script_text(path), str(path))


def read(text: str, name: str) -> Script:
    if not (upper := split_at_marker(text)[0]):
        raise ReprogenError(
            f"{name}: not a reprogen script, or cut short. {_GET_ANOTHER}"
        )
    try:
        top = _Top(without_helpers(upper))
        if top.constants["FORMAT"] <= FORMAT:
            return _of_module(top) if "KIND" in top.constants else _of_kernel(top)
    except Exception as error:  # a damaged pickle can raise nearly anything
        missing = isinstance(error, KeyError)
        cause = f"{error} is missing" if missing else describe(error)
        raise ReprogenError(
            f"{name}: the script is damaged ({cause}). {_GET_ANOTHER}"
        ) from None
    raise ReprogenError(
        f"{name}: script format {top.constants['FORMAT']} is newer than this "
        f"reprogen's ({FORMAT}). Upgrade reprogen."
    )


class _Top:
    """The constants and the functions above the marker."""

    def __init__(self, source: str) -> None:
        statements = statements_in(source)
        self.named = {each.name: each for each in statements}
        self.constants = constants_in(statements)
        if self.constants["FORMAT"] < 3:
            self.constants = in_format_3(self.constants)

    def get(self, name: str, kind: type[_T]) -> _T:
        try:
            return validated(self.constants[name], kind)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def optional(self, name: str, kind: type[_T]) -> _T | None:
        return None if self.constants.get(name) is None else self.get(name, kind)

    def block(self, name: str) -> str:
        """Text that starts on the line after its name."""
        return self.get(name, str).removeprefix("\n")

    def code(self, constant: str, function: str, entry: str) -> str | None:
        """Somebody's own: as a function, or as the text of a constant."""
        if self.constants.get(constant):
            return self.block(constant)
        if function in self.named:
            return source_of(self.named[function].text, entry)
        return None

    def schedules(self) -> dict[str, str]:
        if "SCHEDULES" not in self.named:
            return {}
        found, table = {}, self.named["SCHEDULES"].node
        if not isinstance(table, ast.Assign) or not isinstance(table.value, ast.Dict):
            raise ValueError("SCHEDULES is no dict")
        for key, value in zip(table.value.keys, table.value.values, strict=True):
            name = validated(ast.literal_eval(key or value), str)
            if isinstance(value, ast.Name):
                found[name] = source_of(self.named[value.id].text, "schedule")
            else:
                found[name] = validated(ast.literal_eval(value), str).removeprefix("\n")
        return found

    def failure(self) -> Failure | None:
        if not (stored := self.constants.get("EXPECTED_FAILURE")):
            return None
        cause = {"phrases": stored["phrases"], "text": stored["error"]}
        return validated({"stage": stored["stage"], "cause": cause}, Failure)


def _of_kernel(top: _Top) -> Script:
    called = top.constants["RELAX_FUNC_NAME"] is not None
    pair = Pair(
        model_name=top.get("MODEL_NAME", str),
        relax_func=top.get("RELAX_FUNC_NAME", str) if called else None,
        prim_func=top.get("PRIM_FUNC_NAME", str),
        kernel=top.block("KERNEL"),
        cases=tuple(_case(case) for case in top.constants["INPUT_ARGS"]),
        variables=top.get("DYM_VAR_DICT", dict[str, str]),
        bounds=top.get("BOUNDS", tuple[str, ...]),
        sources=top.optional("SOURCES", tuple[str, ...]) or (),
    )
    roles = top.get("ROLES", list[dict[str, Any]])
    fits_the_calls = len(roles) == len(pair.cases)
    checksum = top.optional("KERNEL_CHECKSUM", int) if fits_the_calls else None
    return Script(
        pair=pair,
        func_hash=top.get("FUNC_HASH", str),
        samples=top.get("SAMPLES", tuple[Sizes, ...]),
        target=Target(top.get("TARGET", str)),
        schedule=top.get("SCHEDULE", str),
        schedules=top.schedules(),
        tuned_at=top.optional("TUNED_AT", dict[str, Sizes]) or {},
        pass_context=top.optional("PASS_CONTEXT", dict[str, Any]) or {},
        tir_pipeline=top.optional("TIR_PIPELINE", str) or "default",
        real_calls=top.optional("CALLS", tuple[RealCalls, ...]),
        must_be_finite=bool(top.constants.get("MUST_BE_FINITE")),
        reference=top.code("REFERENCE", "supplied_reference", "reference"),
        inputs=top.optional("INPUTS", StoredInputs),
        recorded_tvm=top.optional("RECORDED_TVM", TvmVersions),
        expected_failure=top.failure(),
        fit=Fit(checksum, tuple(roles[0])),
    )


def _of_module(top: _Top) -> Script:
    call = None
    if "EXPECTED" in top.constants:
        call = StoredCall(
            function=top.get("FUNCTION", str),
            inputs=list(top.constants["INPUTS"]),
            expected=list(top.constants["EXPECTED"]),
            lowering=top.get("LOWERING", list[str]),
            rtol=top.get("RTOL", float),
            spare=top.get("SPARE", int),
            checks_types=bool(top.constants.get("CHECKS_TYPES")),
        )
    node = top.code("NODE", "import_node", "imported")
    module = StoredModule(
        constants=list(top.constants.get("CONSTANTS", [])),
        dtypes=top.optional("DTYPES", dict[str, str]) or {},
        call=call,
        the_pass=top.code("PASS", "make_pass", "the_pass"),
        pass_target=top.optional("PASS_TARGET", str),
        framework=top.optional("FRAMEWORK", str),
        node=node,
        weights=list(top.constants.get("WEIGHTS", [])),
        node_inputs=list(top.constants["INPUTS"]) if node else [],
    )
    text = top.block("MODULE") if call or not node else ""
    return Script(
        pair=Pair(top.get("KIND", str), None, top.get("NAME", str), text, cases=()),
        func_hash=top.optional("FUNC_HASH", str) or module_hash(text),
        samples=({},),
        target=Target(top.get("TARGET", str)),
        schedule="none",
        pass_context=top.optional("PASS_CONTEXT", dict[str, Any]) or {},
        inputs=top.optional("VALUES", StoredInputs),
        recorded_tvm=top.get("RECORDED_TVM", TvmVersions),
        expected_failure=top.failure(),
        module=module,
    )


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
