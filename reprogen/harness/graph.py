"""The job of a script that holds a Relax module, and no single kernel"""

from __future__ import annotations

import base64
import collections
import contextlib
import functools
import importlib.util
import io
import json
import operator
import sys
import traceback
import typing
from pathlib import Path
from typing import Any

import numpy as np

from .comparing import mismatch, relative_errors, typical_size
from .isolating import has_phrases, isolated

TRIVIAL_MODULE = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return R.add(x, x)
"""


class WrongResultError(Exception):
    """The module's outputs are not the expected ones."""


def reproduce(script: dict[str, Any]) -> None:
    """Make the module, apply the pass, compile plainly, run and compare."""
    arrays = load_arrays(script)
    module = import_afresh(script, arrays) or parse_module(script, arrays)
    if "PASS" in script:
        settings = script.get("PASS_CONTEXT", {}), script.get("TARGET")
        module = apply_pass(module, script["PASS"], *settings)
        print("the pass succeeded")
    if "EXPECTED" in script:
        inputs = fetch(script["INPUTS"], arrays)
        got = run_plainly(module, script["LOWERING"], script["FUNCTION"], inputs)
        expected = fetch(script["EXPECTED"], arrays)
        may_quote = (
            not script.get("VALUES", {}).get("file", "").endswith(".private.npz")
        )
        if found := difference(
            got, expected, script["RTOL"], script["SPARE"], may_quote
        ):
            raise WrongResultError(found)
        print("the outputs are as expected")


def load_arrays(script: dict[str, Any]) -> dict[str, Any]:
    stored = script.get("VALUES", {})
    if not stored:
        return {}
    data = io.BytesIO(base64.b64decode("".join(stored.get("npz", []))))
    beside = "file" in stored and Path(script["__file__"]).with_name(stored["file"])
    types = script.get("DTYPES", {})  # those that an .npz archive can't name
    with np.load(beside or data) as archive:
        return {k: v.view(types.get(k, v.dtype)) for k, v in archive.items()}


def fetch(value: Any, arrays: dict[str, Any]) -> Any:
    """Text names a stored array, and a dict stands for a large constant of ones."""
    if isinstance(value, list):
        return [fetch(each, arrays) for each in value]
    if isinstance(value, dict):
        return np.ones(value["ones"], value["dtype"])
    return arrays[value] if isinstance(value, str) else value


def import_afresh(script: dict[str, Any], arrays: dict[str, Any]) -> Any:
    """The node through this TVM's own frontend, so that a mended frontend shows."""
    if "NODE" not in script:
        return None
    try:
        importlib.import_module(script["FRAMEWORK"])
    except ImportError:
        print(f"With no {script['FRAMEWORK']} here, MODULE stands in for the frontend.")
        return None
    exec(script["NODE"], scope := {"__name__": "node"})
    importer: Any = scope["imported"]
    return importer(fetch(script["INPUTS"], arrays), fetch(script["WEIGHTS"], arrays))


def parse_module(script: dict[str, Any], arrays: dict[str, Any]) -> Any:
    import tvm
    from tvm.script import ir, relax, tirx

    values = fetch(script.get("CONSTANTS", []), arrays)
    if script["MODULE"].lstrip().startswith("{"):
        saved = json.loads(script["MODULE"])
        for node in saved["nodes"]:  # a number in place of a tensor is one of CONSTANTS
            if node["type"] == "ffi.Tensor" and isinstance(node["data"], int):
                tensor = tvm.runtime.tensor(values[node["data"]])
                node.update(json.loads(tvm.ir.save_json(tensor))["nodes"][0])
        return tvm.ir.load_json(json.dumps(saved))
    constants = [tvm.relax.const(each, each.dtype.name) for each in values]
    scope = {"tvm": tvm, "I": ir, "R": relax, "T": tirx, "TypeVar": typing.TypeVar}
    scope["metadata"] = collections.defaultdict(lambda: constants)
    return tvm.script.from_source(script["MODULE"], scope)


def apply_pass(module: Any, source: str, context: Any, target: str | None) -> Any:
    import tvm

    exec(source, scope := {"__name__": "__main__", "tvm": tvm})
    the_pass: Any = scope["the_pass"]
    current = tvm.target.Target(str(target)) if target else contextlib.nullcontext()
    with current, tvm.transform.PassContext(**context):
        return the_pass(module)


def run_plainly(
    module: Any, lowering: Any, function: str, inputs: Any, instrument: Any = None
) -> list[Any]:
    import tvm

    built = tvm.relax.build(
        lower_plainly(module, lowering), "llvm", relax_pipeline=None
    )
    machine = tvm.relax.VirtualMachine(built, tvm.cpu())
    machine.set_instrument(instrument or start_as_nan)
    return to_arrays(machine[function](*(to_tvm(each, tvm.cpu()) for each in inputs)))


def start_as_nan(func: Any, name: str, before: bool, made: Any, *args: Any) -> int:
    """So that an element that is never written shows every time."""
    if name == "vm.builtin.alloc_tensor" and not before and "float" in str(made.dtype):
        made.copyfrom(np.full(made.shape, np.nan, str(made.dtype)))
    return 0


def lower_plainly(module: Any, passes: list[str]) -> Any:
    import tvm

    with tvm.target.Target("llvm"):
        for name in passes:
            module = operator.attrgetter(name)(tvm.relax)()(module)
    return module


def to_tvm(value: Any, device: Any) -> Any:
    """A list stands for a Relax tuple, and a tuple for a shape."""
    import tvm
    import tvm_ffi

    if isinstance(value, list):
        return [to_tvm(each, device) for each in value]
    if isinstance(value, tuple):
        return tvm_ffi.Shape(value)
    return tvm.runtime.tensor(value, device) if hasattr(value, "dtype") else value


def to_arrays(result: Any) -> list[Any]:
    """What a function returned, as a flat list."""
    if hasattr(result, "numpy"):
        return [result.numpy()]
    if isinstance(result, int | float) or type(result).__name__ == "Shape":
        return [np.array(result, None if isinstance(result, float) else "int64")]
    return [array for each in result or () for array in to_arrays(each)]


def difference(
    got: list[Any],
    expected: list[Any],
    rtol: float,
    spare: int = 0,
    may_quote: bool = True,
) -> str:
    """In words, or empty. Rounding may account for `spare` elements of an output."""
    if len(got) != len(expected):
        return f"expected {len(expected)} outputs, got {len(got)}"
    for number, (ours, want) in enumerate(zip(got, expected, strict=True)):
        name = f"output {number}" if len(got) > 1 else "the output"
        if ours.shape != want.shape:
            return f"expected the shape {want.shape} of {name}, got {ours.shape}"
        errors = relative_errors(ours, want, typical_size(want), rtol)
        if (errors > rtol).sum() > spare:
            count, worst = mismatch(name, ours, want, errors, rtol)
            return f"{count}; {worst}" if may_quote else count
    return ""


def check_this_tvm(script: dict[str, Any], report: Any) -> None:
    """Raises if this TVM can't read MODULE, lacks a name, or fails on a trivial module."""
    import tvm

    if "NODE" not in script or not importlib.util.find_spec(script["FRAMEWORK"]):
        parse_module(script, load_arrays(script))
    module = parse_module({"MODULE": TRIVIAL_MODULE}, {})
    for name in script.get("LOWERING", []):
        operator.attrgetter(name)(tvm.relax)
    if "PASS" in script:
        try:
            apply_pass(module.clone(), script["PASS"], {}, script.get("TARGET"))
        except (ImportError, AttributeError):
            raise
        except Exception as error:
            print(f"the pass may well need more than this module: {error}")
    machine = tvm.relax.VirtualMachine(tvm.relax.build(module, "llvm"), tvm.cpu())
    [got] = to_arrays(machine["main"](tvm.runtime.tensor(np.ones(2, "float32"))))
    if got.tolist() != [2, 2]:
        raise WrongResultError(f"1 + 1 gives {got}")


def reproduce_aloud(script: dict[str, Any], report: Any) -> None:
    try:
        reproduce(script)
    except Exception:
        traceback.print_exc()
        raise


def why_untestable(script: dict[str, Any]) -> str | None:
    if not importlib.util.find_spec("tvm"):
        return "TVM can't be imported. Run this file with `uv run`."
    beside = script.get("VALUES", {}).get("file")
    if beside and not Path(script["__file__"]).with_name(beside).exists():
        return f"not tested: {beside} is missing. Copy it here."
    return None


def reproduce_in_child(script: dict[str, Any]) -> int:
    """A crash exits 1 as well, since `git bisect run` gives up at 128 and over."""
    failure, version = script["EXPECTED_FAILURE"], script["RECORDED_TVM"]["tvm"]
    end = isolated(functools.partial(reproduce_aloud, script))
    if end.error and end.ending != "exception":
        print(end.error, file=sys.stderr)
    if not end.error:
        code, outcome = 0, "doesn't fail here"
    elif has_phrases(failure["phrases"], end.error, end.frames):
        code, outcome = 1, "same failure"
    elif end.signal == "SIGKILL":  # from outside, or for lack of memory
        code, outcome = 125, "not tested here"
    elif cause := isolated(functools.partial(check_this_tvm, script)).error:
        reason = "This TVM can't read the script, or fails on a trivial module too"
        print(f"{reason}: {cause}", file=sys.stderr)
        code, outcome = 125, "not tested here"
    else:
        code, outcome = 1, "another failure"
    print(f"{outcome}; under TVM {version} it failed with: {failure['error']}")
    return code


def run_script(names: dict[str, Any]) -> int:
    script = {k: v for k, v in names.items() if k.isupper() or k == "__file__"}
    if (flags := sys.argv[1:]) not in ([], ["--in-process"]):
        print(f"{names['__doc__']}\nIts only option is --in-process.", file=sys.stderr)
        return 0 if flags in (["-h"], ["--help"]) else 2
    if reason := why_untestable(script):
        print(reason, file=sys.stderr)
        return 125
    if not flags:
        return reproduce_in_child(script)
    reproduce(script)
    return 0
