"""The command line"""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import traceback
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .anonymity import anonymous, with_text_changed
from .attempt import Job
from .baseline import against_baseline
from .blame import judge
from .building import BUILT_IN_SCHEDULES
from .outputs import OPEN_STREAMS, require_room_for_result
from .summary import say, summary
from .trial import FEWER_ROUNDS, Record, Trial, UsageError

EXIT_CODES = {"passed": 0, "failed": 1, "skipped": 125}


def run_command_line(job: Job, control: Job, conclude: Any = None) -> int:
    """conclude(result) may add to the result, however the job has ended."""

    def run() -> Record:
        result = judge(job, control, options)
        if conclude:
            conclude(result)
        if result["ending"] == "usage":
            raise UsageError(result["error"])
        return result

    options = parse_options()
    if not options.in_process:  # so that it cleans up
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(sys.stdout, "reconfigure"):  # so that a print outlives a crash
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    json_file = options.json or os.devnull
    try:
        if json_file == "-":  # all else then goes to standard error
            json_file = os.dup(1)
            os.dup2(2, 1)
        elif options.json:
            require_room_for_result(Path(json_file), options.baseline)
        if options.baseline:
            result = against_baseline(run, Path(options.baseline), options.max_slowdown)
        else:
            result = run()
        mode = "a" if str(json_file).startswith(OPEN_STREAMS) else "w"
        with open(json_file, mode) as file:
            say(json.dumps(with_text_changed(result, anonymous), indent=1), file)
        if options.show_cuda:
            say(result["builds"][0].get("cuda_source", "// there is no CUDA source"))
        say("\n".join(summary(result)))
    except (UsageError, OSError) as error:
        say(f"error: {error}", sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # a fault of this script must not pass for the kernel's
        traceback.print_exc()
        return 125
    return EXIT_CODES[result["status"]]


def parse_options() -> Any:
    parser = argparse.ArgumentParser(description="Build, check and time a TVM kernel.")
    add, number = parser.add_argument, at_least(0)
    add("--target", help="a tag, native, llvm or JSON; default: the card, else TARGET")
    repeated: Record = {"action": "append", "default": []}
    add("--var", dest="variables", type=variable_values, metavar="n=1,32", **repeated)
    names = f"{', '.join(BUILT_IN_SCHEDULES)}, or one of SCHEDULES"
    add("--schedule", dest="schedules", metavar="NAME", help=names, **repeated)
    add("--build-only", action="store_true", help="compile and stop")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--no-check", action="store_true", help="only time it")
    only("--check-only", action="store_true", help="only check it")
    add("--special-values", action="store_true", help="try NaN, infinity and x / 0")
    add("--seed", type=at_least(0, int), default=0, help="of the inputs")
    add("--rounds", type=at_least(1, int), default=1, help="sets of random inputs")
    add("--rtol", type=number, help="replace the relative tolerance")
    add("--atol", type=number, help="replace the absolute tolerance")
    add("--cold", action="store_true", help="flush the cache before each timed run")
    add("--max-time", type=number, default=1, help="seconds to time each sample")
    add("--cpu-budget", type=number, default=20, help="CPU seconds for each sample")
    add("--timeout", type=at_least(0.1), default=300, help="seconds until it has hung")
    add("--in-process", action="store_true", help="no child process: for pdb and gdb")
    add("--dump-ir", metavar="DIR", help="write the module after each pass")
    add("--show-cuda", action="store_true", help="print the CUDA source")
    add("--json", metavar="FILE", help="write the result; - is standard output")
    add("--baseline", metavar="RESULT.json", help="fail if slower than this")
    add("--max-slowdown", type=percentage, default=0.1, metavar="10%")
    options = parser.parse_args()
    is_given = any(each.startswith("--max-slowdown") for each in sys.argv)
    if is_given and not options.baseline:
        say("warning: --max-slowdown does nothing without --baseline", sys.stderr)
    return options


def at_least(least: float, kind: Any = float) -> Any:
    def number(text: str) -> Any:
        if not least <= kind(text) < 2**63:
            raise argparse.ArgumentTypeError(f"{text}: give a number from {least:g} up")
        return kind(text)

    return number


def percentage(text: str) -> Any:
    value = at_least(0)(text.removesuffix("%"))
    if 0 < value < 1 and "%" not in text:
        raise argparse.ArgumentTypeError(f"{text}: give a percentage, such as 10%")
    return value / 100


def variable_values(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.partition("=")
    return name.strip(), [at_least(0, int)(size) for size in sizes.split(",")]


def take_options(
    trial: Trial, schedule: str, variables: Record, stored: Collection[str] = ()
) -> None:
    """Those that depend on the script: its default schedule, variables and schedules."""
    name = trial.schedule = trial.build["schedule"] = trial.schedule or schedule
    if name not in [*BUILT_IN_SCHEDULES, *stored]:
        known = ", ".join([*BUILT_IN_SCHEDULES, *stored])
        raise UsageError(f"no schedule {name!r}: choose one of {known}")
    for name, _ in trial.options.variables:
        if name not in variables:
            raise UsageError(f"--var {name}: the variables are {list(variables)}")
    if trial.has_own_tolerance:
        trial.result["warnings"].append(f"with --rtol or --atol, {FEWER_ROUNDS}")
