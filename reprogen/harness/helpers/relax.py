"""Making, running and comparing a Relax module"""

from __future__ import annotations

import json
from typing import Any

from ..comparing import least_difference, mismatch, relative_errors, typical_size
from ..device import Device
from ..lazy import np, tvm
from ..samples import Sample, WrongResultError, recording
from ..trial import Record, Trial, UntestableError

TRIVIAL_MODULE = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return R.add(x, x)
"""


def require_cpu(trial: Trial, device: Device) -> Device:
    if not trial.on_cpu:
        raise UntestableError("A module has no schedule, so it runs on a CPU alone.")
    return device


def fetch(value: Any, arrays: Record) -> Any:
    """Text names a stored array, and a dict stands for a large constant of ones."""
    if isinstance(value, list):
        return [fetch(each, arrays) for each in value]
    if isinstance(value, dict):
        return np.ones(value["ones"], value["dtype"])
    return arrays[value] if isinstance(value, str) else value


def parse_module(text: str, constants: list[Any]) -> Any:
    """From TVMScript, or from TVM's JSON."""
    import collections
    import typing

    from tvm.script import ir, relax, tirx

    if text.lstrip().startswith("{"):
        saved = json.loads(text)
        for node in saved["nodes"]:  # a number in place of a tensor names a constant
            if node["type"] == "ffi.Tensor" and isinstance(node["data"], int):
                tensor = tvm.runtime.tensor(constants[node["data"]])
                node.update(json.loads(tvm.ir.save_json(tensor))["nodes"][0])
        return tvm.ir.load_json(json.dumps(saved))
    metadata = [tvm.relax.const(each, each.dtype.name) for each in constants]
    names = {"tvm": tvm, "I": ir, "R": relax, "T": tirx, "TypeVar": typing.TypeVar}
    names["metadata"] = collections.defaultdict(lambda: metadata)
    return tvm.script.from_source(text, names)


def lower_plainly(module: Any, passes: Any, target: Any = "llvm") -> Any:
    """They are named as under tvm.relax."""
    import operator

    with tvm.target.Target(target) as current:
        for name in passes:
            module = operator.attrgetter(name)(tvm.relax)()(module)
        if "gpu" in current.keys:  # where a kernel with no schedule can't run
            module = tvm.s_tir.transform.DefaultGPUSchedule()(module)
    return module


def start_as_nan(func: Any, name: str, before: bool, made: Any, *args: Any) -> int:
    """An instrument for the VM, so that an element that is never written shows."""
    if name == "vm.builtin.alloc_tensor" and not before and "float" in str(made.dtype):
        made.copyfrom(np.full(made.shape, np.nan, str(made.dtype)))
    return 0


def to_tvm(value: Any, device: Any) -> Any:
    """A list stands for a Relax tuple, and a tuple for a shape."""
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
    got: list[Any], expected: list[Any], rtol: float, spare: int = 0, atol: Any = None
) -> str:
    """In words, or empty. Rounding may account for `spare` elements of an output."""
    if len(got) != len(expected):
        return f"expected {len(expected)} outputs, got {len(got)}"
    for number, (ours, want) in enumerate(zip(got, expected, strict=True)):
        name = f"output {number}" if len(got) > 1 else "the output"
        if ours.shape != want.shape:
            return f"expected the shape {want.shape} of {name}, got {ours.shape}"
        scale, floor = typical_size(want), least_difference(ours.dtype)
        if atol is not None:
            scale, floor = 0, atol
        errors = relative_errors(ours, want, scale, rtol, floor)
        if (errors > rtol).sum() > spare:
            return "; ".join(mismatch(name, ours, want, errors, rtol))
    return ""


def type_difference(got: list[Any], expected: list[Any]) -> str:
    """A mask may come as zeros and ones of any type."""
    for number, (ours, want) in enumerate(zip(got, expected, strict=False)):
        if want.dtype.name not in (ours.dtype.name, "bool"):
            name = f"output {number}" if len(got) > 1 else "the output"
            return f"expected the type {want.dtype} of {name}, got {ours.dtype}"
    return ""


def run_trivial_module(trial: Trial, device: Device, lowering: list[str]) -> None:
    import operator

    for name in lowering:  # which this TVM may lack
        operator.attrgetter(name)(tvm.relax)
    lib = tvm.relax.build(parse_module(TRIVIAL_MODULE, []), device.target)
    trial.step("run", "running the module")
    vm = tvm.relax.VirtualMachine(lib, device.handle)
    [got] = to_arrays(vm["main"](to_tvm(np.ones(2, "float32"), device.handle)))
    if got.tolist() != [2, 2]:
        with recording(trial, Sample(0, {}, [])):
            raise WrongResultError(f"ones: 1 + 1 gives {got}")
