"""The program that `verify` stands for: import, compile, run. It runs in a worker."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ...engine.rules import make_target
from ...engine.worker import silence
from ...frontend.extract.adapter import graphs_of, kernels_of
from ...frontend.extract.install import require_tvm
from ...frontend.extract.targets import ForeignTargetError, target_name
from ...frontend.sources.frontends import OpenSizesError
from ...frontend.sources.loading import Model, load
from ...harness.helpers.relax import TRIVIAL_MODULE, parse_module, to_tvm
from ...kernel.ir.reader import read_kernel
from ...model.graph import Array
from ...model.target import DEFAULT_TARGET
from ...system.errors import ReprogenError, describe
from ..diagnose.history import Facts
from ..watch.build_watcher import BuildWatcher
from .inputs import inputs_for
from .names import by_output, keys_by_name


class UnverifiableError(ReprogenError):
    """This machine can't run the model, or nothing could be compared."""


@dataclass(frozen=True)
class Program:
    model: str
    """A file, or anything else that `generate` takes by name."""
    target: str = "llvm"
    function: str | None = None
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    inputs: Mapping[str, Array] = field(default_factory=dict)
    expected: Mapping[str, Array] = field(default_factory=dict)


def run_watched(program: Program, notes: Path) -> None:
    """A failure to compile or to run is the watcher's to report."""
    silence()
    require_tvm()
    import tvm

    target, device = _target_and_device(program)
    watcher = BuildWatcher(notes)
    watcher.calls.starts_as_nan = True
    with watcher.installed():
        model = _load(program)
        [module], imported = model.modules, model.imported
        function = _function(module, program)
        if target.kind.name == "llvm" and any(
            read_kernel(each.script()).on_threads
            for each in kernels_of(module).values()
        ):
            raise UnverifiableError(
                f"{program.model}: a kernel of it is bound to GPU threads, which a CPU "
                "lacks. Add --emulate, or --target cuda."
            )
        inputs, made_up = inputs_for(
            module[function], imported, program.inputs, program.model
        )
        expected = by_output(
            module[function], imported, program.expected, program.model
        )
        watcher.facts = Facts(expected, made_up, judges_inputs=True)
        try:
            built = tvm.compile(module, target)
        except Exception:
            return
        if device is None:
            raise UnverifiableError(
                f"{program.model}: it compiles, but no CUDA GPU was found. "
                "For the CPU, leave out --target."
            )
        with contextlib.suppress(Exception):
            machine = tvm.relax.VirtualMachine(built, device)
            machine[function](*(to_tvm(each, device) for each in inputs))


def trivial_failure(program: Program) -> str | None:
    """How a model that adds two numbers fails in that program's place, if it does."""
    silence()
    import tvm

    target, device = _target_and_device(program)
    try:
        built = tvm.compile(parse_module(TRIVIAL_MODULE, []), target)
        if device is not None:
            ones = to_tvm(np.ones(2, "float32"), device)
            tvm.relax.VirtualMachine(built, device)["main"](ones).numpy()
    except Exception as error:
        return describe(error)
    return None


def _target_and_device(program: Program) -> tuple[Any, Any]:
    """The device is None if this machine has none."""
    import tvm

    try:
        name = target_name(program.target)
    except ForeignTargetError as error:
        raise UnverifiableError(str(error)) from None
    if name.is_cpu:
        return make_target(name), tvm.cpu()
    if tvm.runtime.enabled("cuda") and tvm.cuda().exist:
        return make_target(name), tvm.cuda()
    return make_target(DEFAULT_TARGET if name == "cuda" else name), None


def _load(program: Program) -> Model:
    """An ONNX model whose sizes TVM needs fixed gets those of its inputs."""
    try:
        model = load(program.model, program.input_shapes)
    except OpenSizesError as error:
        shapes = {
            name: program.inputs[key].shape
            for name, key in keys_by_name(error.inputs, program.inputs).items()
        }
        if program.input_shapes or not shapes:
            raise
        model = load(program.model, shapes)
    graphs = [module for module in model.modules if graphs_of(module)]
    if len(graphs) != 1:
        raise ReprogenError(
            f"{program.model}: it has no one Relax module. "
            "For single kernels, use `reprogen generate` and `reprogen run`."
        )
    return Model(model.name, graphs, imported=model.imported)


def _function(module: Any, program: Program) -> str:
    public = (var for var, f in graphs_of(module) if "global_symbol" in f.attrs)
    names = sorted(str(var.name_hint) for var in public)
    name = program.function or (names[0] if len(names) == 1 else "main")
    if name not in names:
        raise ReprogenError(
            f"{program.model}: it has no function {name}. "
            f"Choose one of these with --function: {', '.join(names)}."
        )
    return name
