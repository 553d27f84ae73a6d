"""What a module's script does, for a module that is still in memory."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from ...engine.rules import make_target
from ...frontend.extract.adapter import kernels_of
from ...harness.helpers.relax import (
    difference,
    lower_plainly,
    start_as_nan,
    to_arrays,
    to_tvm,
    type_difference,
)
from ...harness.lazy import tvm
from ...model.failure import Cause
from ...model.graph import Array, Input, Tolerance, wrong_result
from ...model.target import LLVM, Target
from ...script.joining import OWN_FILE
from .rounding import noise_maker

_THREADS = re.compile(r'"(blockIdx|threadIdx)\.[xyz]"|device_entry')


def apply_pass(module: Any, source: str, context: Any, target: str | None) -> Any:
    scope: dict[str, Any] = {"__name__": "__main__", "tvm": tvm}
    exec(compile(source, OWN_FILE, "exec"), scope)
    current = tvm.target.Target(str(target)) if target else contextlib.nullcontext()
    with current, tvm.transform.PassContext(**context):
        return scope["the_pass"](module)


def run_plainly(
    module: Any,
    lowering: Sequence[str],
    function: str,
    inputs: Sequence[Input],
    noisy: frozenset[str] | None = None,
    gpu: Target | None = None,
) -> list[Array]:
    """With `noisy`, the types that its kernels use, each kernel's output is disturbed."""
    name = plain_target(module, gpu)
    target = make_target(name)
    lowered = lower_plainly(module, lowering, target)
    built = tvm.relax.build(lowered, target, relax_pipeline=None)
    return call(
        built, function, inputs, noisy, tvm.cpu() if name.is_cpu else tvm.cuda()
    )


def call(
    built: Any,
    function: str,
    inputs: Sequence[Input],
    noisy: frozenset[str] | None,
    device: Any,
) -> list[Array]:
    machine = tvm.relax.VirtualMachine(built, device)
    machine.set_instrument(start_as_nan if noisy is None else noise_maker(noisy))
    return to_arrays(machine[function](*to_tvm(list(inputs), device)))


def differ(got: list[Array], like: list[Array], rtol: float) -> bool:
    """In a value, a shape or a type."""
    return bool(difference(got, like, rtol) or type_difference(got, like))


def failure_in(
    got: list[Array] | Cause, expected: list[Array], tolerance: Tolerance
) -> Cause | None:
    if isinstance(got, Cause):
        return got
    if tolerance.checks_types:
        found = type_difference(got, expected)
    else:
        found = difference(got, expected, tolerance.rtol, tolerance.spare)
    return wrong_result(found) if found else None


def plain_target(module: Any, gpu: Target | None) -> Target:
    """The CPU, unless the program has a GPU and a kernel that needs one."""
    kernels = kernels_of(module).values() if gpu else ()
    is_bound = any(_THREADS.search(each.script()) for each in kernels)
    return gpu if gpu and is_bound else LLVM
