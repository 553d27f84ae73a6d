"""Show the pairs of a model, or of a folder of scripts."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence

from ..model.reproducer import Omission, Pair
from ..system.errors import printable
from . import options, output


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        metavar="INPUT|DIR",
        help="as for generate, or scripts, which are not executed",
    )
    options.add_input_shape(parser)
    options.add_outputs(parser, "json")


def run(given: argparse.Namespace) -> int:
    from ..generation.listing import list_source
    from ..report.json_files import listing_json

    with output.progress() as say:
        pairs, omissions = list_source(given.source, dict(given.input_shape), say)
    if given.json != "-":
        output.print_lines(_lines(pairs, omissions))
    output.write_json(given.json, lambda: listing_json(pairs, omissions))
    return 1 if any(each.failed for each in omissions) else 0


def _lines(pairs: Mapping[str, Pair], omissions: Sequence[Omission]) -> list[str]:
    from ..report.formatting import align

    rows = [["script", "calls", "arguments"]]
    for name, pair in pairs.items():
        if not pair.cases:
            rows.append(
                [printable(name), "-", printable(f"{pair.model_name} {pair.prim_func}")]
            )
        for index, case in enumerate(pair.cases):
            rows.append(["" if index else printable(name), str(case.calls), str(case)])
    called = [pair for pair in pairs.values() if pair.relax_func is not None]
    uncalled = [p for p in pairs.values() if p.relax_func is None and p.cases]
    return [
        *align(rows),
        *(f"no script for {each}" for each in omissions),
        f"pairs: {len(called)}, calls: {sum(pair.calls for pair in called)}, "
        f"kernels that nothing calls: {len(uncalled)}",
    ]
