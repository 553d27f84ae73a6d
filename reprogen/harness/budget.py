"""Which samples can be checked within --cpu-budget, and what stands for the others"""

from __future__ import annotations

from typing import Any

from .machine import require_device
from .trial import (
    SUPPLY_HINT,
    USUAL,
    Record,
    Sample,
    Trial,
    UntestableError,
    format_sizes,
)

# Whatever the budget is: less would leave a path of an ordinary kernel unchecked.
SECONDS_FOR_A_PATH = 60


def runnable_samples(trial: Trial, device: Any) -> Any:
    """Adds a row to the result for each sample, and yields those that can run here."""
    trial.hooks.get("require device", require_device)(trial, device)
    cheap = [each for each in trial.samples if not is_over_budget(trial, each)]
    unchecked = add_substitutes(trial, cheap)
    for sample in [*trial.samples, *(s for s in cheap if s not in trial.samples)]:
        sample.rounds, row = rounds_for(trial, sample), add_row(trial, sample)
        if sample not in cheap:
            seconds = total_seconds(trial, sample)
            row["reason"] = f"about {seconds:.0f} s of CPU time is over --cpu-budget"
        sample.timed &= not trial.options.check_only
        if (
            sample in cheap
            and sample in trial.samples
            and is_over_budget(trial, sample)
        ):
            sample.timed &= not trial.on_cpu  # it is here only to check its path
        if invalid := sample.facts.get("no_inputs"):
            row["reason"] = f"not run, no valid inputs: {invalid}. {SUPPLY_HINT}"
        elif sample in cheap or not trial.on_cpu:
            yield sample, row
    rows = trial.result["measurements"]
    if not any(row["ran"] for row in rows):
        raise UntestableError(rows[0]["reason"] if rows else "SAMPLES is empty.")
    if sizes := "; ".join(format_sizes(each.sizes) for each in unchecked):
        cause = "No cheap size takes the same path through the kernel"
        raise UntestableError(f"Not checked: {sizes}. {cause}: raise --cpu-budget.")


def add_substitutes(trial: Trial, cheap: list[Sample]) -> list[Sample]:
    """Adds to `cheap` a size for each path that it lacks. Gives the samples that get none."""
    if trial.options.no_check or not trial.reference or "substitute" not in trial.hooks:
        return []
    trial.step(None, "looking for cheap sizes")
    unchecked, limit = [], max(trial.options.cpu_budget, SECONDS_FOR_A_PATH)
    costly = [s for s in trial.samples if s not in cheap and "no_inputs" not in s.facts]
    for sample in sorted(costly, key=lambda each: seconds_per_round(trial, each)):
        if (substitute := trial.hooks["substitute"](trial, sample, cheap)) in cheap:
            continue
        planned = (
            s for s in costly if (s.case, s.sizes) == (sample.case, substitute.sizes)
        )
        if seconds_per_round(trial, substitute) <= limit:
            cheap.append(next(planned, substitute))
        elif sample.timed:
            unchecked.append(sample)
    return unchecked


def seconds_per_round(trial: Trial, sample: Sample) -> float:
    """At fixed rates, so that all machines pick the same samples."""
    checking = sample.facts["work"] * 5e-10 if trial.edited else sample.facts["check"]
    speed = 5 if trial.options.target == "native" else 1
    return float(checking + (sample.facts["run"] / speed if trial.on_cpu else 0))


def total_seconds(trial: Trial, sample: Sample) -> float:
    more = 5 if trial.on_cpu or not sample.timed else 1
    return seconds_per_round(trial, sample) * int(trial.options.rounds + more)


def is_smallest(trial: Trial, sample: Sample) -> bool:
    peers = (
        seconds_per_round(trial, s) for s in trial.samples if s.case == sample.case
    )
    return seconds_per_round(trial, sample) <= min(peers)


def is_over_budget(trial: Trial, sample: Sample) -> bool:
    is_over = total_seconds(trial, sample) > trial.options.cpu_budget
    return is_over and not is_smallest(trial, sample)


def rounds_for(trial: Trial, sample: Sample) -> list[str]:
    options = trial.options
    usual = ["exact", *["random"] * options.rounds]
    is_quick = seconds_per_round(trial, sample) <= options.cpu_budget / 400
    if not is_quick and not is_smallest(trial, sample):
        return usual
    left_out = [*USUAL, "" if options.special_values else "special"]
    left_out += [] if trial.on_cpu else sample.facts.get("cpu_only", [])
    further = [kind for kind in sample.facts["rounds"] if kind not in left_out]
    if trial.edited or trial.strict:  # the others rest on ANALYSIS being right
        further = [kind for kind in further if kind == "special"]
    return usual + further * int(sample.facts.get("repeats", 1))


def add_row(trial: Trial, sample: Sample) -> Record:
    row: Record = {"schedule": trial.build["schedule"], "case": sample.case}
    row["shapes"] = [a.value if a.shape is None else a.shape for a in sample.args]
    row["weight"] = trial.script["INPUT_ARGS"][sample.case]["calls"] or 1
    row.update(variables=sample.sizes, times=[], check="not checked", ran=False)
    row.update(reference=None, reason="--no-check" if trial.options.no_check else None)
    listed = sample.timed or trial.options.check_only
    trial.result["measurements" if listed else "extra_samples"].append(row)
    return row
