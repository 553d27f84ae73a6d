"""What the constants at the top of the script ask for."""

from __future__ import annotations

import argparse
import itertools
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Constants = Mapping[str, Any]
Record = dict[str, Any]


class UsageError(Exception):
    """The command line or the script's settings are wrong: exit 2."""


class UntestableError(Exception):
    """This machine can't test the kernel, which is not to blame: exit 125."""


@dataclass
class Sample:
    """One call of the kernel, with a value for every dynamic variable."""

    case: int
    weight: int
    variables: dict[str, int]
    args: list[Record]  # name, dtype, shape or value, and how to fill it
    facts: Record  # this case's part of ANALYSIS

    @property
    def supplied(self) -> bool:
        return any("value" in arg and arg["shape"] is not None for arg in self.args)

    def fact(self, name: str) -> Any:
        return evaluate(self.facts.get(name), self.variables)


def evaluate(formula: Any, variables: Mapping[str, int]) -> Any:
    """The value of a formula such as "n * 2". Anything but text is its own value."""
    if not isinstance(formula, str):
        return formula
    return eval(formula, {"__builtins__": {"min": min, "max": max}}, dict(variables))


def broken_limits(limits: Sequence[str], variables: Mapping[str, int]) -> list[str]:
    broken = []
    for limit in limits:
        try:
            if not evaluate(limit, variables):
                broken.append(limit)
        except ZeroDivisionError:
            broken.append(limit)
    return broken


def variable_values(text: str) -> tuple[str, list[int]]:
    """Parse the argument of --var."""
    name, _, values = (part.strip() for part in text.partition("="))
    numbers = [int(v) if v.strip().isdecimal() else 0 for v in values.split(",")]
    if not name or not all(0 < number < 2**63 for number in numbers):
        raise argparse.ArgumentTypeError(
            f"{text!r}: give a name and whole numbers from 1 up, as in n=1,32,128"
        )
    return name, numbers


def with_values(
    samples: Sequence[dict[str, int]],
    chosen: Mapping[str, Sequence[int]],
    limits: Sequence[str],
) -> list[dict[str, int]]:
    """Each combination of the chosen values, completed from the first sample that fits."""
    completed = []
    for values in itertools.product(*chosen.values()):
        fixed = dict(zip(chosen, values, strict=True))
        options = [sample | fixed for sample in samples or [{}]]
        best = min(options, key=lambda option: len(broken_limits(limits, option)))
        if broken := broken_limits(limits, best):
            raise UsageError(
                f"{spell(best)} breaks this kernel's limit {broken[0]}: "
                "choose other values with --var"
            )
        completed.append(best)
    return completed


def spell(variables: Mapping[str, int]) -> str:
    return " ".join(f"{name}={value}" for name, value in variables.items())


def plan_samples(
    script: Constants, chosen: Mapping[str, list[int]]
) -> Iterator[Sample]:
    """Every case of INPUT_ARGS at every distinct value of the variables that it uses."""
    known, analysis = script["DYM_VAR_DICT"], script["ANALYSIS"]
    for name in sorted(set(chosen) - set(known)):
        raise UsageError(
            f"--var {name}: the variables are: {', '.join(known) or 'none'}"
        )
    values = script["SAMPLES"]
    if chosen:
        values = with_values(values, chosen, [*script["BOUNDS"], *analysis["limits"]])
    cases = zip(script["INPUT_ARGS"], analysis["cases"], strict=True)
    for index, (case, facts) in enumerate(cases):
        used = (tuple((v, each[v]) for v in facts["variables"]) for each in values)
        for variables in map(dict, dict.fromkeys(used)):
            args = []
            for data, (name, fill) in zip(
                case["args"], facts["fill"].items(), strict=True
            ):
                shape, dtype, *value = pickle.loads(data)
                arg = {"name": name, "dtype": dtype, "role": fill[0], "shape": None}
                if shape is None:
                    arg["value"] = evaluate(value[0], variables)
                else:
                    arg["shape"] = [evaluate(dim, variables) for dim in shape]
                    arg["range"] = [evaluate(end, variables) for end in fill[1:]]
                args.append(arg)
            yield Sample(index, case["calls"] or 1, variables, args, facts)
