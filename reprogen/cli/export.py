"""Write a script as a few lines of plain TVM, or as one CUDA file."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from .common import add_variant, printable, progress, require_new, write_output


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("script", type=Path, metavar="SCRIPT")
    add("--format", choices=["cuda", "minimal"], required=True)
    add("-o", "--output", default="-", metavar="FILE", help="default: standard output")
    add_variant(parser)

    add("--force", action="store_true", help="overwrite FILE")


def run(options: argparse.Namespace) -> int:
    from ..script.read import read_file
    from ..suite.pool import Pool
    from ..triage.cuda_export import export_cuda
    from ..triage.minimal import export_minimal
    from ..triage.probe import Prober
    from ..triage.reduction import with_options

    reproducer = with_options(read_file(options.script), options)
    if options.output != "-":
        require_new(Path(options.output), options)
    with progress() as say, Pool() as pool:
        say("building the kernel")
        probe = Prober(pool, options.script.resolve(), target=options.target)
        export = export_cuda if options.format == "cuda" else export_minimal
        text, notes = export(reproducer, options.script, probe)
    write_output(options.output, text)
    for note in notes:
        print(printable(note), file=sys.stderr)
    return 0
