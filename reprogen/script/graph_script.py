"""A module script as text, and back. Reading executes nothing."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..harness.graph import fetch, load_arrays
from ..model.failure import Cause
from ..model.finding import Kind
from ..model.graph import (
    Array,
    Call,
    Graph,
    GraphReproducer,
    Node,
    Tolerance,
    is_ones,
    ones,
)
from ..model.reproducer import StoredInputs, TvmVersions
from ..model.target import Target
from ..system.errors import ReprogenError, describe
from .bundle import bundle
from .constants import Constants, literal
from .layout import FORMAT, GRAPH_MARKER
from .read import constants_in
from .render import Renderer, formatted
from .requirements import tvm_packages
from .seal import sealed, unsealed
from .supplied import is_numpys, pack_arrays

_HARNESS = """
{marker}
# ruff: noqa: E402, RUF100, S102
import os
import sys

# A file beside this one, such as a kernel's copy.py, must not hide a library.
while sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

{imports}

if importlib.util.find_spec("numpy"):  # else that is reported along with TVM
    import numpy as np


{code}


if __name__ == "__main__":
    sys.exit(run_script(globals()))
"""
_COMMENTS = {
    "EXPECTED_FAILURE": "How it failed under that TVM. The same failure has these phrases.",
    "LOWERING": "The passes that make it runnable: no fusion and no memory planning.",
    "RTOL": "An element may differ by RTOL * (|expected| + a typical size), and SPARE by more.",
    "VALUES": "The arrays that are named above, as an .npz archive.",
}


def graph_files(case: GraphReproducer, name: str) -> dict[str, str | bytes]:
    """The script called `name`, and the file of its arrays if they are large."""
    arrays: dict[str, Array] = {}
    constants = graph_constants(case, arrays)
    beside: dict[str, bytes] = {}
    if odd := {k: v.dtype.name for k, v in arrays.items() if not is_numpys(v.dtype)}:
        constants["DTYPES"] = odd
    if arrays:
        stored, beside = pack_arrays(arrays, name, case.is_private)
        constants["VALUES"] = literal(stored)
    upper = Renderer().render_plain(
        "graph.py.j2",
        constants=constants,
        comments=_COMMENTS,
        requirements=tvm_packages(case.recorded_tvm),
    )
    harness = bundle("graph", "comparing", "isolating")
    lower = _HARNESS.format(
        marker=GRAPH_MARKER,
        imports=harness.imports,
        code=harness.sections,
    )
    return {name: sealed(formatted(upper) + lower), **beside}


def as_users_own(files: Mapping[str, str | bytes]) -> dict[str, str | bytes]:
    """With no seal on the script, so that nothing replaces it."""
    return {n: unsealed(c) if isinstance(c, str) else c for n, c in files.items()}


def graph_constants(case: GraphReproducer, arrays: dict[str, Array]) -> Constants:
    """They name the arrays, which go into `arrays`. Equal ones go there once."""
    names: dict[object, str] = {}

    def named(value: Any, role: str) -> Any:
        if isinstance(value, list):
            return [named(each, role) for each in value]
        if not isinstance(value, np.ndarray):
            return value
        if is_ones(value):
            return {"ones": list(value.shape), "dtype": value.dtype.name}
        key = value.dtype.name, value.shape, hashlib.sha1(value.tobytes()).digest()
        if key not in names:
            count = sum(name.startswith(role) for name in arrays)
            names[key] = f"{role}_{count}"
            arrays[names[key]] = value
        return names[key]

    node, call, failure = case.node, case.call, case.failure
    error = (failure.without_numbers() if case.is_private else failure).text
    constants: Constants = {
        "FORMAT": FORMAT,
        "KIND": case.kind.value,
        "NAME": case.name,
        "RECORDED_TVM": vars(case.recorded_tvm),
        "TARGET": case.target and str(case.target),
        "PASS_CONTEXT": case.pass_context or None,
        "FRAMEWORK": node and node.framework,
        "EXPECTED_FAILURE": {"error": error, "phrases": list(failure.phrases)},
        "NODE": node and node.source,
        "PASS": case.the_pass,
        "MODULE": case.graph.text,
    }
    if call:
        constants |= {
            "FUNCTION": call.function,
            "INPUTS": named(list(call.inputs), "input"),
            "EXPECTED": named(list(call.expected), "expected"),
            "LOWERING": list(call.lowering),
            "RTOL": call.tolerance.rtol,
            "SPARE": call.tolerance.spare,
        }
    constants["WEIGHTS"] = node and named(list(node.weights), "constant")
    constants["CONSTANTS"] = named(list(case.graph.constants), "constant") or None
    return {name: value for name, value in constants.items() if value is not None}


def read_graph_script(text: str, path: Path) -> GraphReproducer:
    try:
        constants = constants_in(text.partition(f"\n{GRAPH_MARKER}\n")[0])
        if constants["FORMAT"] <= FORMAT:
            return _case(constants, load_arrays(constants | {"__file__": str(path)}))
    except FileNotFoundError as error:
        raise ReprogenError(
            f"{path}: its values, {error.filename}, are missing. Copy them beside it."
        ) from None
    except Exception as error:
        raise ReprogenError(
            f"{path}: the script is damaged ({describe(error)}). Make it again."
        ) from None
    raise ReprogenError(
        f"{path}: its format is newer than this reprogen. Upgrade that."
    )


def _case(constants: Constants, arrays: dict[str, Array]) -> GraphReproducer:
    def values(name: str) -> tuple[Any, ...]:
        return tuple(
            (
                ones(each["ones"], each["dtype"])
                if isinstance(each, dict)
                else fetch(each, arrays)
            )
            for each in constants.get(name, [])
        )

    def block(name: str) -> str:
        return str(constants[name]).removeprefix("\n")

    node = call = None
    if "NODE" in constants:
        node = Node(constants["FRAMEWORK"], block("NODE"), values("WEIGHTS"))
    if "EXPECTED" in constants:
        call = Call(
            constants["FUNCTION"],
            values("INPUTS"),
            values("EXPECTED"),
            Tolerance(constants["RTOL"], constants["SPARE"]),
            tuple(constants["LOWERING"]),
        )
    failure = constants["EXPECTED_FAILURE"]
    return GraphReproducer(
        kind=Kind(constants["KIND"]),
        name=constants["NAME"],
        graph=Graph(block("MODULE"), values("CONSTANTS")),
        failure=Cause(tuple(failure["phrases"]), failure["error"]),
        recorded_tvm=TvmVersions(**constants["RECORDED_TVM"]),
        the_pass=block("PASS") if "PASS" in constants else None,
        pass_context=constants.get("PASS_CONTEXT", {}),
        target=Target(constants["TARGET"]) if "TARGET" in constants else None,
        node=node,
        call=call,
        is_private=StoredInputs(**constants.get("VALUES", {})).is_private,
    )
