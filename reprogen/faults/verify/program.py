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
from ...frontend.sources.loading import Model, load
from ...harness.helpers.relax import TRIVIAL_MODULE, parse_module, to_tvm
from ...kernel.ir.reader import read_kernel
from ...model.graph import Array
from ...model.target import DEFAULT_TARGET
from ...system.errors import ReprogenError, describe
from ..diagnose.history import Facts
from ..diagnose.tensors import is_tensor
from ..frameworks.nodes import source_model
from ..watch.build_watcher import BuildWatcher
from .inputs import fitted_inputs, inputs_for
from .names import by_output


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
        if not (model := _load(program, watcher)):
            return
        [module], imported = model.modules, model.imported
        function = _function(module, program)
        if "cpu" in target.keys and any(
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
        own = (
            inputs[: len(imported.input_names())] if imported and program.inputs else []
        )
        watcher.facts = Facts(expected, made_up, judges_inputs=True, inputs=own or None)
        try:
            built = tvm.compile(module, target)
        except Exception:
            return
        if device is None:
            why = "no CUDA GPU was found"
            if target.kind.name != "cuda":
                why = f"nothing is run on {target.kind.name}"
            raise UnverifiableError(
                f"{program.model}: it compiles, but {why}. For the CPU, leave out --target."
            )
        with contextlib.suppress(Exception):
            machine = tvm.relax.VirtualMachine(built, device)
            machine[function](*(_on_device(each, device) for each in inputs))


def _on_device(value: Any, device: Any) -> Any:
    """The weights are TVM's already, and a copy of them would be large."""
    if not is_tensor(value):
        return to_tvm(value, device)
    return value if value.device == device else value.copyto(device)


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
        name = target_name(program.target, may_be_any_gpu=True)
    except ForeignTargetError as error:
        raise UnverifiableError(str(error)) from None
    if name.is_cpu:
        return make_target(name), tvm.cpu()
    if name.is_only_built_for:
        return make_target(name), None
    if tvm.runtime.enabled("cuda") and tvm.cuda().exist:
        return make_target(name), tvm.cuda()
    return make_target(DEFAULT_TARGET if name == "cuda" else name), None


def _load(program: Program, watcher: BuildWatcher) -> Model | None:
    """None if TVM's frontend refuses it, which is the watcher's to report."""
    try:
        model = load(program.model, program.input_shapes)
    except ReprogenError:
        if not watcher.unfinished_imports:
            raise
        [imported] = watcher.unfinished_imports
        watcher.facts = Facts(judges_inputs=True)
        if program.inputs:
            parameters = source_model(imported).parameters()
            inputs, made_up = fitted_inputs(
                parameters, imported, program.inputs, program.model
            )
            watcher.facts = Facts({}, made_up, judges_inputs=True, inputs=inputs)
        return None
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
