"""The command line"""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from .anonymity import anonymous, with_text_changed
from .job import DLIGHT, OTHER_SCHEDULES, run_job
from .outputs import OPEN_STREAMS, require_room_for_result
from .process import supervise
from .summary import bug_report, say, summarise
from .trial import AFTER_RUN, Record, Trial, UsageError


def main(script: Record) -> int:
    options = parse_options()
    if not options.in_process:  # so that it cleans up
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(sys.stdout, "reconfigure"):  # so that a print outlives a crash
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    if (json_file := options.json) == "-":  # all else then goes to standard error
        json_file = os.dup(1)
        os.dup2(2, 1)
    if "--max-slowdown" in str(sys.argv) and not options.baseline:
        say("warning: --max-slowdown does nothing without --baseline", sys.stderr)
    try:
        if options.json not in (None, "-"):
            require_room_for_result(Path(options.json), options.baseline)
        runner = run_against_baseline if options.baseline else run_schedules
        if (result := runner(script, options))["ending"] == "usage":
            raise UsageError(result["error"])
        mode = "a" if str(json_file).startswith(OPEN_STREAMS) else "w"
        with open(json_file or os.devnull, mode) as file:
            say(json.dumps(with_text_changed(result, anonymous), indent=1), file)
        for build in result["builds"] if options.show_cuda else ():
            say(build.get("cuda_source", "// no CUDA source was generated"))
        say(bug_report(script, result) if options.report else summarise(result))
    except (UsageError, OSError) as error:
        say(f"error: {error}", sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # a fault of this script must not pass for the kernel's
        traceback.print_exc()
        return 125
    return {"passed": 0, "failed": 1, "skipped": 125}[result["status"]]


def parse_options() -> Any:
    parser = argparse.ArgumentParser(description="Build, check and time a TVM kernel.")
    add, number = parser.add_argument, at_least(0)
    add("--target", help="a tag, native, llvm or JSON; default: the card, else TARGET")
    repeated: Record = {"action": "append", "default": [], "help": "one or several"}
    add("--var", dest="variables", type=variable_values, metavar="n=1,32", **repeated)
    add("--schedule", dest="schedules", metavar="NAME,NAME", **repeated)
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
    add("--report", action="store_true", help="print a bug report in Markdown")
    add("--baseline", metavar="RESULT.json", help="fail if slower than this")
    add("--max-slowdown", type=percentage, default=0.1, metavar="10%")
    return parser.parse_args()


def at_least(least: float, kind: Any = float) -> Any:
    def number(text: str) -> Any:
        if not least <= kind(text) < 2**63:
            raise argparse.ArgumentTypeError(f"{text}: give a number from {least:g} up")
        return kind(text)

    return number


def percentage(text: str) -> Any:
    if 0 < (value := at_least(0)(text.removesuffix("%"))) < 1 and "%" not in text:
        raise argparse.ArgumentTypeError(f"{text}: give a percentage, such as 10%")
    return value / 100


def variable_values(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.partition("=")
    return name.strip(), [at_least(0, int)(size) for size in sizes.split(",")]


def run_schedules(script: Record, options: Any, job: Any = run_job) -> Record:
    """One result for all schedules: failed if one is, else passed, else skipped."""
    script = {k: v for k, v in script.items() if k.isupper() or k == "__file__"}
    try:
        names = ",".join(options.schedules or [script["SCHEDULE"]]).split(",")
        known = ["dlight", *DLIGHT, *OTHER_SCHEDULES, *script.get("SCHEDULES", {})]
        for name in (name for name in names if name not in known):
            raise UsageError(f"no schedule {name!r}: choose from {', '.join(known)}")
        trials = [Trial(script, options, name) for name in dict.fromkeys(names)]
    except (LookupError, NameError, SyntaxError, TypeError, ValueError) as error:
        raise UsageError(f"the constants disagree ({error!r}): run reprogen upgrade")
    results = [supervise(job, trial) for trial in trials]
    worst = min(results, key=lambda r: (r["ending"] != "usage", r["status"]))
    for key in ("builds", "measurements", "extra_samples", "warnings"):
        worst[key] = [item for result in results for item in result[key]]
    for function in AFTER_RUN:
        function(script, worst)
    return worst


def run_against_baseline(script: Record, options: Any) -> Record:
    """Noise only ever adds time, so a slowdown has to show in three runs of three."""
    path, names = options.baseline, ("relax_func", "prim_func")
    try:
        stored = json.loads(Path(path).read_bytes())
        every = {tuple(map(r.get, names)): r for r in stored.get("results", [stored])}
        old = medians(every[script["RELAX_FUNC_NAME"], script["PRIM_FUNC_NAME"]])
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(f"{path} has no result of this kernel: write one with --json")
    best: dict[str, float] = {}
    path = Path(path).name  # from here on it may end up in a report
    for _ in range(3):
        if (result := run_schedules(script, options))["status"] != "passed":
            return result
        for key, median in medians(result).items():
            if old.get(key):
                best[key] = min(median / old[key] - 1, best.get(key, float("inf")))
        if not best:
            error = f"{path} has no time for these samples on this device."
            return result | {"status": "skipped", "error": error}
        result["slowdown"], where = max((value, key) for key, value in best.items())
        if result["slowdown"] <= options.max_slowdown:
            return result
    error = f"{result['slowdown']:.0%} slower than {path} for {where}"
    return result | {"status": "failed", "stage": "run", "error": error}


def medians(result: Record) -> dict[str, float]:
    label = "{schedule} {variables} {shapes} on {device}"
    rows = [row | result["environment"] for row in result["measurements"]]
    return {label.format(**row): row["median"] for row in rows if row["times"]}
