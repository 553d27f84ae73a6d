"""Whether a module script still shows its failure once it has been made smaller."""

from __future__ import annotations

from dataclasses import replace

from ...engine.isolation import isolated
from ...model.failure import Cause
from ...model.graph import GraphReproducer
from ..frameworks.nodes import refitted
from .evaluator import PLAIN_LOWERING
from .judging import judged_again, runs_in_its_framework
from .plainly import apply_pass, failure_in, run_plainly
from .storing import module_of


def rechecked(case: GraphReproducer) -> GraphReproducer | None:
    """With its own expected values and error, if it fails as it did."""
    if not case.node:
        found = _of_a_pass(case)
    elif runs_in_its_framework(node := refitted(case.node)):
        found = judged_again(case, node)
    else:
        return None
    return found if found and found.fails_as(case) else None


def lowering_before_the_pass(case: GraphReproducer) -> list[str]:
    """The pass itself may be a step of the lowering, which its input has yet to take."""
    assert case.call
    steps = [f"transform.{case.name}", *case.call.lowering]
    return [name for name in PLAIN_LOWERING if name in steps]


def _of_a_pass(case: GraphReproducer) -> GraphReproducer | None:
    module, call = module_of(case.graph), case.call

    def transformed() -> object:
        return apply_pass(
            module.clone(), str(case.the_pass), case.pass_context, case.target
        )

    if not call:
        outcome = isolated(lambda: transformed() is not None)
        return replace(case, failure=outcome) if isinstance(outcome, Cause) else None
    lowering, run = lowering_before_the_pass(case), (call.function, call.inputs)
    gpu, own = call.gpu, call.lowering
    before = isolated(lambda: run_plainly(module, lowering, *run, gpu=gpu))
    if isinstance(before, Cause):
        return None
    after = isolated(lambda: run_plainly(transformed(), own, *run, gpu=gpu))
    call = replace(
        call, expected=(*before,), tolerance=replace(call.tolerance, spare=0)
    )
    failure = failure_in(after, before, call.tolerance)
    return replace(case, failure=failure, call=call) if failure else None
