"""Finds the kernel that fails by itself as the program's build did."""

from __future__ import annotations

from dataclasses import dataclass

from ...engine import Pool
from ...engine.dispatch import cores
from ...engine.probe import Probe
from ...model.failure import Cause, failure_of
from ...model.finding import Kind
from ...model.options import RunOptions
from ...model.reproducer import Reproducer
from ...model.result import Result
from ...system.threads import threads
from ..reduce.blame import Blame, find_blame
from ..watch.sightings import KernelFailure
from .scripts import KernelScripts


@dataclass(frozen=True)
class FailedBuild:
    cause: Cause
    blame: Blame
    reproducer: Reproducer | None
    """The kernel that fails in the same way, if one does."""


def explain(failure: KernelFailure, scripts: KernelScripts, pool: Pool) -> FailedBuild:
    def probe(candidate: Reproducer) -> Probe:
        return Probe(pool, RunOptions(target=candidate.target, build_only=True))

    def build(candidate: Reproducer) -> Result:
        return probe(candidate)(candidate)

    cause = failure.cause
    named_first = sorted(
        failure.suspects, key=lambda k: k.pair.prim_func not in cause.text
    )
    candidates = [each for each in map(scripts.reproducer, named_first) if each]
    with threads(cores()) as executor:
        results = executor.map(build, candidates)
        for candidate, result in zip(candidates, results, strict=True):
            if (own := failure_of(result)) and own.cause == cause:
                executor.shutdown(cancel_futures=True)
                blame = find_blame(candidate, result, probe(candidate))
                text = f"kernel {candidate.pair.prim_func}, at stage {own.stage}: {blame.text}"
                blame = Blame(blame.kind, blame.name, text)
                return FailedBuild(cause, blame, candidate.recording(result))
    doubt = (
        f"NOT confirmed: none of the {len(candidates)} kernels fails in that way alone"
    )
    if name := failure.pass_name:
        blame = Blame(Kind.PASS, name, f"in the pass {name}; {doubt}")
    else:
        blame = Blame(Kind.CODEGEN, "the module", f"in code generation; {doubt}")
    return FailedBuild(cause, blame, None)
