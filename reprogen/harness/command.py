"""The script's command line."""

from __future__ import annotations

import argparse
import copy
import functools
import json
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .baseline import against_baseline, percentage
from .bug_report import bug_report
from .build import BUILT_IN_SCHEDULES
from .spec import Constants, Record, UsageError, plan_samples, variable_values
from .summary import summarise
from .supervisor import merge_results, supervise
from .trial import Trial

EXIT_CODES = {"passed": 0, "failed": 1, "skipped": 125}


def at_least(least: float, kind: type = float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text}: give a number from {least:g} up")
        return value  # type: ignore[no-any-return]

    return number


def add_trial_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", help="a TVM tag, llvm or JSON; default: the card here, else TARGET")
    add("--var", type=variable_values, action="append", default=[], metavar="n=1,32")
    add(
        "--schedule", action="append", default=[], metavar="NAME", help="one or several"
    )
    add("--build-only", action="store_true", help="compile and stop")
    add("--no-check", action="store_const", const="--no-check", help="only time it")
    add("--seed", type=at_least(0, int), default=0)
    add("--rounds", type=at_least(1, int), default=1, help="sets of random inputs")
    add("--rtol", type=at_least(0), help="replace the relative tolerance")
    add("--atol", type=at_least(0), help="replace the absolute tolerance")
    add("--cold", action="store_true", help="flush the cache before each timed run")
    add("--max-time", type=at_least(0), default=1, help="seconds to time each sample")
    add(
        "--cpu-budget", type=at_least(0), default=20, help="CPU seconds for each sample"
    )
    add(
        "--timeout",
        type=at_least(0.1),
        default=300,
        help="seconds until a step has hung",
    )


def run_trials(
    script: Constants, options: argparse.Namespace, trial_class: type[Trial] = Trial
) -> Record:
    """Test the kernel under each schedule asked for."""
    extras = ("__file__", "NumpyReference", "supply_inputs")
    script = {
        k: v for k, v in script.items() if k.isupper() or k in extras
    }  # picklable
    names = ",".join(options.schedule or [script["SCHEDULE"]]).split(",")
    known = [*BUILT_IN_SCHEDULES, *script.get("SCHEDULES", {})]
    for name in (name for name in names if name not in known):
        raise UsageError(f"unknown schedule {name!r}: choose from {', '.join(known)}")
    try:
        list(plan_samples(script, dict(options.var)))
    except (LookupError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise UsageError(
            f"the script's settings don't agree ({error!r}): undo the edit, or regenerate"
        ) from None
    results = []
    for name in dict.fromkeys(names):
        own = copy.copy(options)
        if sizes := script.get("TUNED_AT", {}).get(name):  # a trace holds for one shape
            own.var = [(variable, [size]) for variable, size in sizes.items()]
        results.append(supervise(script, own, name, trial_class))
    return merge_results(results)


def main(script: Constants, argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description="Build, check and time one TVM kernel."
    )
    add_trial_options(parser)
    parser.add_argument(
        "--show-cuda", action="store_true", help="print the CUDA source"
    )
    parser.add_argument("--json", metavar="FILE", help="write the result; - is stdout")
    parser.add_argument(
        "--report", action="store_true", help="print a bug report in Markdown"
    )
    parser.add_argument(
        "--baseline", metavar="RESULT.json", help="fail if slower than this"
    )
    parser.add_argument("--max-slowdown", type=percentage, default=0.1, metavar="10%")
    options = parser.parse_args(argv)
    out = sys.stderr if options.json == "-" else sys.stdout
    try:
        run = functools.partial(run_trials, script, options)
        names = [script["RELAX_FUNC_NAME"], script["PRIM_FUNC_NAME"]]
        result = (
            against_baseline(options.baseline, options.max_slowdown, names, run)
            if options.baseline
            else run()
        )
        print(result["log"], end="", file=sys.stderr)
        for build in result["builds"] if options.show_cuda else []:
            print(build.get("cuda_source", "// no CUDA source was generated"), file=out)
        text = (
            bug_report(script, result, list(argv or sys.argv[1:]))
            if options.report
            else summarise(result)
        )
        encoding = out.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=out)
        if options.json == "-":
            print(json.dumps(result, indent=1))
        elif options.json:
            Path(options.json).write_text(json.dumps(result, indent=1) + "\n")
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return EXIT_CODES[result["status"]]
