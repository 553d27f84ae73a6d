"""Run a folder of scripts, and rank their kernels by time."""

from __future__ import annotations

import argparse
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..harness.command import add_trial_options, at_least
from ..harness.spec import Record
from .common import (
    add_outputs,
    add_rpc,
    add_sampler,
    chosen_sampler,
    chosen_tracker,
    printable,
    progress,
    report_stream,
    write_json,
    write_output,
)

if TYPE_CHECKING:
    from ..suite.job import Job


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("places", nargs="+", type=Path, metavar="DIR|SCRIPT")
    add_trial_options(parser)
    add_sampler(parser)
    add("--show-cuda", action="store_true", help="print each kernel's CUDA source")
    add(
        "-j",
        "--jobs",
        type=at_least(1, int),
        metavar="N",
        help="scripts at once; default: one for each core",
    )
    add(
        "--resume",
        action="store_true",
        help="keep the results of the last run of these scripts",
    )
    add("--no-cache", action="store_true", help="build even what was built before")
    add_rpc(parser)
    add_outputs(parser, "json", "csv", "junit", "html")


def run(options: argparse.Namespace) -> int:
    from ..suite.cache import prune
    from ..suite.job import trial_options
    from ..suite.journal import Journal
    from ..suite.loading import find_scripts, make_jobs
    from ..suite.ranking import suite_result
    from ..suite.runner import pool_for, run_jobs

    tracker = chosen_tracker(options)
    shared = trial_options(
        **{k: v for k, v in vars(options).items() if k in trial_options()}
    )
    shared.cache = not options.no_cache and not tracker
    prune()
    scripts, foreign = find_scripts(options.places)
    for path in foreign:
        print(f"not a reprogen script, left alone: {printable(path)}", file=sys.stderr)
    jobs = make_jobs(scripts, shared, chosen_sampler(options), bool(tracker))
    journal = Journal(options.places, tracker, options.resume)
    results = {job.name: found for job in jobs if (found := journal.find(job))}
    waiting = [job for job in jobs if job.name not in results]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with progress() as say, pool_for(waiting) as pool:

            def done(job: Job, result: Record) -> None:
                results[job.name] = result
                journal.add(job, result)
                line = f"[{len(results)}/{len(jobs)}] {job.name}: {result['status']}"
                (
                    say(line)
                    if sys.stderr.isatty()
                    else print(printable(line), file=sys.stderr, flush=True)
                )

            say("importing TVM, once for all scripts")
            run_jobs(pool, waiting, done, options.jobs, tracker)
    except KeyboardInterrupt:
        pass
    suite = suite_result(
        list(results.values()), [job.name for job in jobs if job.name not in results]
    )
    if journal.trouble and suite["unfinished"]:
        print(
            f"--resume won't work: {journal.trouble}. Set XDG_CACHE_HOME.",
            file=sys.stderr,
        )
    _report(suite, options)
    counts = suite["summary"]
    return (
        130
        if suite["unfinished"]
        else 1 if counts["failed"] else 0 if counts["passed"] else 125
    )


def _report(suite: Record, options: argparse.Namespace) -> None:
    from ..suite.page import as_html
    from ..suite.tables import as_csv, as_junit
    from ..suite.text import suite_lines

    out = report_stream(options.json, options.csv, options.junit, options.html)
    for result in suite["results"] if options.show_cuda else ():
        for build in (build for build in result["builds"] if "cuda_source" in build):
            print(
                f"// {printable(result['script'])}: {build['schedule']}\n{build['cuda_source']}",
                file=out,
            )
    print("\n".join(map(printable, suite_lines(suite))), file=out)
    write_json(options.json, suite)
    for destination, convert in (
        (options.csv, as_csv),
        (options.junit, as_junit),
        (options.html, as_html),
    ):
        if destination:
            write_output(destination, convert(suite))
