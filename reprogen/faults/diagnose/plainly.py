"""What a module's script does, for a module that is still in memory."""

from __future__ import annotations

import contextlib
from typing import Any

from ...harness.helpers.relax import lower_plainly, start_as_nan, to_arrays, to_tvm
from ...harness.lazy import tvm
from ...script.joining import OWN_FILE


def apply_pass(module: Any, source: str, context: Any, target: str | None) -> Any:
    scope: dict[str, Any] = {"__name__": "__main__", "tvm": tvm}
    exec(compile(source, OWN_FILE, "exec"), scope)
    current = tvm.target.Target(str(target)) if target else contextlib.nullcontext()
    with current, tvm.transform.PassContext(**context):
        return scope["the_pass"](module)


def run_plainly(
    module: Any, lowering: Any, function: str, inputs: Any, instrument: Any = None
) -> list[Any]:
    built = tvm.relax.build(
        lower_plainly(module, lowering), "llvm", relax_pipeline=None
    )
    machine = tvm.relax.VirtualMachine(built, tvm.cpu())
    machine.set_instrument(instrument or start_as_nan)
    return to_arrays(machine[function](*to_tvm(list(inputs), tvm.cpu())))
