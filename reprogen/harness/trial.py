"""What the job works on: the constants above, as samples and arguments"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import pickle
import zlib
from collections.abc import Iterator
from typing import Any

Record = dict[str, Any]
SUPPLY_HINT = "To supply yours: reprogen generate --inputs FILE, --reference FILE:NAME"
EDITED = "KERNEL was edited: `reprogen upgrade` fits INPUT_ARGS and ANALYSIS to it"
STRICT = "with --rtol or --atol, only the exact and random inputs are tried"
USUAL = ("exact", "random")  # the rounds that every kernel has
BEFORE_JOB: Record = {}  # sections that only some scripts carry add to these two
AFTER_RUN: list[Any] = []


class UsageError(Exception):
    """The command line or the script's constants are wrong: exit 2."""


class UntestableError(Exception):
    """This machine can't test the kernel, which is not to blame: exit 125."""


@dataclasses.dataclass(eq=False)
class Argument:
    name: str
    dtype: str
    shape: Any  # None for a scalar
    value: Any  # of a scalar, or of a tensor that the user supplied
    role: str  # in, out, inout, scalar, or distinct for indices that must not repeat


@dataclasses.dataclass(eq=False)
class Sample:  # one call of the kernel, with a size for every dynamic variable
    case: int
    sizes: dict[str, int]
    facts: Record  # its case's part of ANALYSIS, at these sizes
    args: list[Argument]
    where: str
    timed: bool
    rounds: Any = None  # the names of those that it is checked on
    round: str = ""  # this and the rest are of one round
    values: Any = None
    rtols: Any = None  # by output


class Trial:
    """The job under one schedule: what was asked for, and the result so far."""

    def __init__(self, script: Record, options: Any, schedule: str) -> None:
        self.script, self.analysis, self.options = script, script["ANALYSIS"], options
        tuned_at = script.get("TUNED_AT", {}).get(schedule, {})  # it fits one shape
        chosen = {name: [size] for name, size in tuned_at.items()}
        checksum = zlib.crc32("".join(script["KERNEL"].split()).encode())
        self.edited = self.analysis.get("checksum") not in (None, checksum)
        self.samples = list(plan_samples(script, chosen or dict(options.variables)))
        for name in filter(script.get, {"REFERENCE", "SCHEDULES"} - set(BEFORE_JOB)):
            raise UsageError(f"to use {name}, run: reprogen upgrade THIS_FILE")
        # What can run the kernel as written, and what the outputs are compared with.
        form = "numpy" if "NUMPY_KERNEL" in script and not self.edited else "tvm"
        self.no_reference = self.analysis.get("no_reference")  # why there is none
        self.own_form = None if self.no_reference else form
        self.reference = "supplied" if "REFERENCE" in script else self.own_form
        self.strict = (options.rtol, options.atol) != (None, None)  # the user's own
        self.on_cpu, self.dumps = False, 0
        self.scheduled = ""  # the module as TVMScript, once it has its schedule
        self.report: Any = None  # a function that gets the result at each step
        self.hooks: Record = {}  # sections that only some scripts carry add to it
        self.build: Record = {"schedule": schedule, "applied": None, "compiled": False}
        self.environment: Record = {"named_target": script["TARGET"]}
        self.result: Record = {"format": 1, "func_hash": script["FUNC_HASH"]}
        for key in ("model", "relax_func", "prim_func"):
            self.result[key] = script[f"{key.upper()}_NAME"]
        self.result.update(status="passed", error=None, environment=self.environment)
        self.result.update(builds=[self.build], measurements=[], extra_samples=[])
        self.result["warnings"] = [EDITED] * self.edited + [STRICT] * self.strict
        self.step(None, "starting")

    def step(self, stage: str | None, doing: str, running: Any = None) -> None:
        """Say what comes next, and which rule or pass does it: it may be fatal."""
        culprit = running and {"kind": running[0], "name": running[1]}
        self.result.update({"stage": stage, "while": doing, "running": culprit})
        if self.report:
            self.report(self.result)


def evaluate(formula: Any, sizes: dict[str, int]) -> Any:
    return eval(formula, dict(sizes)) if isinstance(formula, str) else formula


def format_sizes(sizes: dict[str, int]) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


def choose_sizes(samples: Any, chosen: Record, limits: list[str]) -> Any:
    for values in itertools.product(*chosen.values()):
        fixed = dict(zip(chosen, values, strict=True))
        for sizes in [sample | fixed for sample in samples or [{}]]:
            with contextlib.suppress(ZeroDivisionError):  # which breaks a limit too
                if all(evaluate(limit, sizes) for limit in limits):
                    yield sizes
                    break
        else:
            cause = f"{format_sizes(fixed)} is outside this kernel's limits {limits}"
            raise UsageError(f"{cause}: choose other values with --var")


def plan_samples(script: Record, chosen: Record) -> Iterator[Sample]:
    known, analysis = list(script["DYM_VAR_DICT"]), script["ANALYSIS"]
    timed, extra = script["SAMPLES"], analysis.get("extra_samples", [])
    if unknown := [name for name in chosen if name not in known]:
        raise UsageError(f"--var {unknown[0]}: the variables are {known}")
    if chosen:
        positive = [f"{n} > 0" for n in chosen if n not in analysis.get("zero_ok", ())]
        limits = [*script["BOUNDS"], *analysis.get("limits", []), *positive]
        timed, extra = list(choose_sizes(timed, chosen, limits)), []
    cases = zip(script["INPUT_ARGS"], analysis["cases"], strict=True)
    for case, (call, facts) in enumerate(cases):
        used = [{v: each[v] for v in facts["variables"]} for each in [*timed, *extra]]
        for number, sizes in (p for p in enumerate(used) if p[1] not in used[: p[0]]):
            args = []
            for name, pickled in zip(facts["fill"], call["args"], strict=True):
                shape, dtype, *scalar = pickle.loads(pickled)
                shape = shape if shape is None else [evaluate(n, sizes) for n in shape]
                value = evaluate(scalar[0], sizes) if scalar else None
                args.append(Argument(name, dtype, shape, value, facts["fill"][name][0]))
            costs = {key: evaluate(cost, sizes) for key, cost in facts["cost"].items()}
            where = f" at {format_sizes(sizes)}" if sizes else ""
            yield Sample(case, sizes, facts | costs, args, where, number < len(timed))
