"""Whether a module script still shows its failure once it has been made smaller."""

from __future__ import annotations

import signal
from dataclasses import replace

from ...engine.isolation import isolated
from ...engine.worker import silence
from ...harness.helpers.relax import difference
from ...model.failure import Cause
from ...model.graph import GraphReproducer, wrong_result
from .evaluator import PLAIN_LOWERING
from .framework import Alone
from .operators import judge
from .plainly import apply_pass, run_plainly
from .storing import module_of


def rechecked(case: GraphReproducer, timeout: float) -> GraphReproducer | None:
    """With its own expected values and error, if it fails as it did. Call it in a worker."""
    silence()
    signal.alarm(max(int(timeout), 1))
    if case.node and case.call:
        found = judge(case.name, Alone(case.node, list(case.call.inputs))).reproducer
    else:
        found = _of_a_pass(case)
    return found if found and found.failure == case.failure else None


def _of_a_pass(case: GraphReproducer) -> GraphReproducer | None:
    module, call = module_of(case.graph), case.call

    def transformed() -> object:
        return apply_pass(
            module.clone(), str(case.the_pass), case.pass_context, case.target
        )

    if not call:
        outcome = isolated(lambda: transformed() is not None)
        return replace(case, failure=outcome) if isinstance(outcome, Cause) else None
    # The pass itself may be a step of the lowering, and then `module` has yet to take it.
    steps = [f"transform.{case.name}", *call.lowering]
    lowering = [name for name in PLAIN_LOWERING if name in steps]
    inputs, function = list(call.inputs), call.function
    before = isolated(lambda: run_plainly(module, lowering, function, inputs))
    if isinstance(before, Cause):
        return None
    after = isolated(
        lambda: run_plainly(transformed(), call.lowering, function, inputs)
    )
    if not isinstance(after, Cause):
        found = difference(after, before, call.tolerance.rtol)
        if not found:
            return None
        after = wrong_result(found)
    tolerance = replace(call.tolerance, spare=0)
    return replace(
        case,
        failure=after,
        call=replace(call, expected=tuple(before), tolerance=tolerance),
    )
