"""Say which kernels got slower, from two result files or two folders measured in turn."""

from __future__ import annotations

import argparse
import shutil
from pathlib import Path

from ..errors import ReprogenError
from ..harness.baseline import percentage
from ..harness.command import add_trial_options
from .common import (
    add_outputs,
    printable,
    progress,
    report_stream,
    write_json,
    write_output,
)


def configure(parser: argparse.ArgumentParser) -> None:
    for side in ("old", "new"):
        parser.add_argument(
            side, metavar=side.upper(), help="a result file, a folder or a script"
        )
        parser.add_argument(
            f"--{side}-python",
            metavar="PYTHON",
            help=f"the Python whose TVM builds {side.upper()}",
        )
    parser.add_argument(
        "--threshold",
        type=percentage,
        default=0.05,
        metavar="5%",
        help="a smaller change counts as none",
    )
    add_trial_options(parser)
    add_outputs(parser, "json", "markdown", "html")


def run(options: argparse.Namespace) -> int:
    from ..diff.builds import match_results
    from ..diff.measuring import measure_in_turns
    from ..diff.page import comparison_html
    from ..diff.sides import load_side
    from ..diff.speed import compare
    from ..diff.text import comparison_lines, comparison_markdown
    from ..suite.job import trial_options

    old, new = load_side(options.old), load_side(options.new)
    pythons = options.old_python, options.new_python
    if old.holds_results or new.holds_results:
        if any(pythons):
            raise ReprogenError(
                f"{options.old}: a result file is already measured. Leave out --old-python and --new-python."
            )
        before, after = old.results(), new.results()
        measured = [
            (a, before.get(a or ""), b, after.get(b or ""))
            for a, b in match_results(before, after, True)
        ]
    else:
        for python in (
            python for python in pythons if python and not shutil.which(python)
        ):
            raise ReprogenError(
                f"{python}: no such program. Give the path of an environment's python."
            )
        if len(",".join(options.schedule).split(",")) > 1:
            raise ReprogenError(
                "compare takes one --schedule. To compare schedules, use `reprogen run`."
            )
        shared = trial_options(
            **{k: v for k, v in vars(options).items() if k in trial_options()}
        )
        with progress() as say:
            measured = measure_in_turns(
                (Path(options.old), Path(options.new)), pythons, shared, say
            )
    comparison = compare(measured, options.threshold, paired=not old.holds_results)
    out = report_stream(options.json, options.markdown, options.html)
    print("\n".join(map(printable, comparison_lines(comparison))), file=out)
    write_json(options.json, comparison)
    for destination, convert in (
        (options.markdown, comparison_markdown),
        (options.html, comparison_html),
    ):
        if destination:
            write_output(destination, convert(comparison))
    if set(comparison["summary"]) <= {"not compared", "added", "removed"}:
        raise ReprogenError(
            f"{options.old} and {options.new}: no kernel was timed on both sides. See the reasons above."
        )
    return int(comparison["regressed"])
