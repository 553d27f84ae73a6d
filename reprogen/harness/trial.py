"""What the job works on: the constants above, as samples and arguments"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import itertools
import pickle
import zlib
from collections.abc import Iterator
from typing import Any

Record = dict[str, Any]
SUPPLY_HINT = "To supply yours: reprogen generate --inputs FILE, --reference FILE:NAME"
EDITED = "KERNEL was edited: `reprogen upgrade` fits INPUT_ARGS and ANALYSIS to it"
BEFORE_JOB: Record = {}  # sections that only some scripts carry add to these two
AFTER_RUN: list[Any] = []


class UsageError(Exception):
    """The command line or the script's constants are wrong: exit 2."""


class UntestableError(Exception):
    """This machine can't test the kernel, which is not to blame: exit 125."""


class LazyTvm:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("tvm"), name)


tvm: Any = LazyTvm()  # so that a TVM that is missing, or crashes, is a result too


@dataclasses.dataclass
class Argument:
    name: str
    dtype: str
    shape: Any  # None for a scalar
    value: Any  # of a scalar, or of a tensor that the user supplied
    role: str  # in, out, inout, scalar, or distinct for indices that must not repeat
    low: Any = 0
    high: Any = 0


@dataclasses.dataclass(eq=False)
class Sample:
    """One call of the kernel, with a size for every dynamic variable."""

    case: int
    sizes: dict[str, int]
    facts: Record  # its case's part of ANALYSIS, at these sizes
    args: list[Argument]
    where: str
    flipped: Record  # by output, the elements that rounding may have flipped
    supplied: bool = False
    values: Any = None  # of the arguments, in one round
    exact: bool = False
    rtol: float = 0


class Trial:
    """The job under one schedule: what was asked for, and the result so far."""

    own_reference: Any = None
    report: Any = None  # a function that gets the result at each step
    dumps = 0

    def __init__(self, script: Record, options: Any, schedule: str) -> None:
        self.script, self.analysis, self.options = script, script["ANALYSIS"], options
        tuned_at = script.get("TUNED_AT", {}).get(schedule, {})  # it fits one shape
        chosen = {name: [size] for name, size in tuned_at.items()}
        self.samples = list(plan_samples(script, chosen or dict(options.variables)))
        self.why_unchecked = "--no-check" if options.no_check else None
        if "REFERENCE" in script and "REFERENCE" not in BEFORE_JOB:
            raise UsageError("to use REFERENCE, run: reprogen upgrade THIS_FILE")
        if "REFERENCE" not in script and (why := self.analysis.get("no_reference")):
            self.why_unchecked = f"no reference: {why}. {SUPPLY_HINT}"
        self.cpu_builds: dict[str | None, Any] = {}
        self.build: Record = {"schedule": schedule, "applied": None, "compiled": False}
        self.environment: Record = {"named_target": script["TARGET"]}
        self.result: Record = {"format": 1, "func_hash": script["FUNC_HASH"]}
        for key in ("model", "relax_func", "prim_func"):
            self.result[key] = script[f"{key.upper()}_NAME"]
        self.result.update(status="passed", error=None, environment=self.environment)
        self.result.update(builds=[self.build], measurements=[])
        checksum = zlib.crc32("".join(script["KERNEL"].split()).encode())
        self.edited = self.analysis.get("checksum") not in (None, checksum)
        self.result["warnings"] = [EDITED] if self.edited else []
        self.step(None, "starting")

    def step(self, stage: str | None, doing: str, running: Any = None) -> None:
        """Say what comes next, and which rule or pass does it: it may be fatal."""
        culprit = running and {"kind": running[0], "name": running[1]}
        self.result.update({"stage": stage, "while": doing, "running": culprit})
        if self.report:
            self.report(self.result)


def evaluate(formula: Any, sizes: dict[str, int]) -> Any:
    """The value of a formula such as "n * 2". Anything but text is its own value."""
    return eval(formula, dict(sizes)) if isinstance(formula, str) else formula


def format_sizes(sizes: dict[str, int]) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


def choose_sizes(samples: Any, chosen: Record, limits: list[str]) -> Iterator[Any]:
    """Each combination of the chosen sizes, completed from a sample that fits."""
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
    """Every case of INPUT_ARGS, at every distinct size of the variables it uses."""
    known, all_sizes = list(script["DYM_VAR_DICT"]), script["SAMPLES"]
    if unknown := [name for name in chosen if name not in known]:
        raise UsageError(f"--var {unknown[0]}: the variables are {known}")
    if chosen:
        limits = [*script["BOUNDS"], *script["ANALYSIS"]["limits"]]
        all_sizes = list(choose_sizes(all_sizes, chosen, limits))
    cases = zip(script["INPUT_ARGS"], script["ANALYSIS"]["cases"], strict=True)
    for case, (call, facts) in enumerate(cases):
        used = [tuple((v, each[v]) for v in facts["variables"]) for each in all_sizes]
        for sizes in map(dict, dict.fromkeys(used)):
            args = []
            for name, pickled in zip(facts["fill"], call["args"], strict=True):
                shape, dtype, *scalar = pickle.loads(pickled)
                role, *ends = facts["fill"][name]
                shape = shape if shape is None else [evaluate(n, sizes) for n in shape]
                value, *ends = (evaluate(n, sizes) for n in (scalar or [None]) + ends)
                args.append(Argument(name, dtype, shape, value, role, *ends))
            formulas = ("rtol", "exact_rtol", "terms", "work", "flops", "bytes")
            numbers = {key: evaluate(facts.get(key), sizes) for key in formulas}
            where = f" at {format_sizes(sizes)}" if sizes else ""
            yield Sample(case, sizes, facts | numbers, args, where, flipped={})
