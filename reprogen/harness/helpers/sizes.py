"""Dynamic sizes: --var, and what a CPU has time to check"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ..samples import Sample, Sizes, format_sizes
from ..trial import Record, Trial, UntestableError, UsageError

# Whatever --cpu-budget is: less would leave a path of an ordinary kernel unchecked.
SECONDS_FOR_A_PATH = 60


def choose_sizes(chosen: Record, samples: Any, limits: Any) -> Iterator[Sizes]:
    """Each combination of the chosen sizes, completed from the first sample that fits."""
    for values in itertools.product(*chosen.values()):
        fixed = dict(zip(chosen, values, strict=True))
        fitting = [each for each in samples or [{}] if not broken(limits, each | fixed)]
        if not fitting:
            needs = " and ".join(broken(limits, [*samples, {}][0] | fixed))
            cause = f"{format_sizes(fixed)} is outside this kernel's limits ({needs})"
            raise UsageError(f"{cause}: choose other values with --var")
        yield fitting[0] | fixed


def broken(limits: Any, sizes: Sizes) -> list[str]:
    try:
        return [limit for limit, is_kept in limits(sizes).items() if not is_kept]
    except ZeroDivisionError:
        return ["no division by zero"]


def each_sample(sample_at: Any, cases: int, timed: Any, extra: Any) -> list[Sample]:
    if not timed:
        raise UntestableError("SAMPLES is empty.")
    samples: dict[tuple[int, str], Sample] = {}  # a case may not use every variable
    for case, sizes in itertools.product(range(cases), [*timed, *extra]):
        sample = sample_at(case, sizes)
        sample.is_extra = sizes not in timed
        samples.setdefault((case, sample.where), sample)
    return list(samples.values())


def round_seconds(trial: Trial, sample: Sample) -> float:
    """At fixed rates, so that all machines pick the same samples."""
    if not trial.on_cpu:
        return sample.check_seconds
    speed = 5 if trial.options.target == "native" else 1
    return sample.check_seconds + sample.run_seconds / speed


def keep_to_budget(trial: Trial, samples: list[Sample]) -> list[Sample]:
    """Marks those that cost too much to check, and gives them. The cheapest never does."""
    budget, costly = trial.options.cpu_budget, []
    for sample in samples:
        seconds = round_seconds(trial, sample)
        peers = [each for each in samples if each.case == sample.case]
        sample.is_cheapest = all(seconds <= round_seconds(trial, p) for p in peers)
        sample.is_thorough = sample.is_cheapest or seconds <= budget / 400
        # Timing takes a CPU about four more runs, and an extra sample has to be quick.
        seconds *= trial.options.rounds + (5 if trial.on_cpu or sample.is_extra else 1)
        if seconds > budget and not sample.is_cheapest and not sample.why_unchecked:
            sample.why_unchecked = (
                f"about {seconds:.0f} s of CPU time is over --cpu-budget"
            )
            sample.is_timed = not trial.on_cpu
            costly.append(sample)
    return costly


def within_budget(
    trial: Trial, device: Any, samples: list[Sample], sample_at: Any, substitute: Any
) -> Iterator[Sample]:
    """A sample that is too costly has another, which takes its path, checked for it."""
    costly, unchecked = keep_to_budget(trial, samples), []
    if trial.options.no_check or trial.no_reference:
        costly = []
    for sample in sorted(costly, key=lambda each: round_seconds(trial, each)):
        peers = [each for each in samples if each.case == sample.case]
        sizes = sample.sizes  # a schedule or an edit may have added paths of its own
        if hasattr(device, "substitute"):  # one of reprogen's, which reads those
            sizes = device.substitute(sample, peers)
        elif trial.is_as_written and not trial.is_edited:
            sizes = substitute(sample)
        other = next((each for each in peers if each.sizes == sizes), None)
        if other and not other.why_unchecked:
            continue
        seconds = round_seconds(trial, sample_at(sample.case, sizes))
        if seconds > max(trial.options.cpu_budget, SECONDS_FOR_A_PATH):
            unchecked.append(sample)
        elif other:
            other.why_unchecked = None
        else:
            other = sample_at(sample.case, sizes)
            other.is_extra, other.is_cheapest, other.is_thorough = True, False, False
            samples = [*samples, other]
    yield from samples
    if left := [format_sizes(each.sizes) for each in unchecked if not each.is_extra]:
        cause = "No cheap size is known to take the same path through the kernel"
        raise UntestableError(
            f"Not checked: {'; '.join(left)}. {cause}: raise --cpu-budget."
        )
