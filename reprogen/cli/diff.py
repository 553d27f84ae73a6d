"""Say which kernels changed, and how. Neither imports TVM nor executes a script."""

from __future__ import annotations

import argparse

from ..errors import ReprogenError
from .common import add_outputs, printable, report_stream, write_json, write_output


def configure(parser: argparse.ArgumentParser) -> None:
    for side in ("old", "new"):
        parser.add_argument(
            side,
            metavar=side.upper(),
            help="a folder, a script or a result of run --build-only; on disk or as REV:PATH",
        )
    add_outputs(parser, "json", "markdown")


def run(options: argparse.Namespace) -> int:
    from ..diff.builds import diff_builds
    from ..diff.kernels import diff_scripts
    from ..diff.sides import load_side
    from ..diff.text import diff_lines, diff_markdown

    old, new = load_side(options.old), load_side(options.new)
    if old.holds_results != new.holds_results:
        raise ReprogenError(
            f"{options.old} and {options.new}: only one is a result file. Give two, or scripts."
        )
    diff = (diff_builds if old.holds_results else diff_scripts)(old, new)
    if not diff["total"] and not diff["unreadable"]:
        raise ReprogenError(
            f"{options.old} and {options.new} hold no script. Check the paths."
        )
    print(
        "\n".join(map(printable, diff_lines(diff))),
        file=report_stream(options.json, options.markdown),
    )
    write_json(options.json, diff)
    if options.markdown:
        write_output(options.markdown, diff_markdown(diff))
    return int(
        bool(diff["kernels"]) or any(each["changed"] for each in diff["unreadable"])
    )
