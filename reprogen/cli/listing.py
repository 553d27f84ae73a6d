"""Show the pairs of a model, or of a folder of scripts."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import ReprogenError
from ..files import read_text
from ..harness.summary import align
from ..model import Omission, Pair, pair_record
from ..script.read import is_script, read_file, scripts_in
from .common import add_input_shape, printable, progress, write_json

LIST_FORMAT = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        metavar="INPUT|DIR",
        help="as for generate, or scripts, which are not executed",
    )
    add_input_shape(parser)
    parser.add_argument(
        "--json", metavar="FILE", help="write the list; - is standard output"
    )


def run(options: argparse.Namespace) -> int:
    if paths := _scripts(options.source):
        pairs, omissions = _read(paths)
    else:
        from ..api.generation import take_inventory

        with progress() as say:
            inventory = take_inventory(
                [options.source], dict(options.input_shape), progress=say
            )
        pairs, omissions = inventory.pairs, inventory.omissions
    rows = [["script", "calls", "arguments"]]
    for name, pair in pairs.items():
        for index, case in enumerate(pair.cases):
            rows.append(
                ["" if index else printable(name), str(case.calls), printable(case)]
            )
    called = [pair for pair in pairs.values() if pair.relax_func is not None]
    lines = [*align(rows), *(f"no script for {printable(each)}" for each in omissions)]
    lines.append(
        f"pairs: {len(called)}, calls: {sum(pair.calls for pair in called)}, kernels that "
        f"nothing calls: {len(pairs) - len(called)}"
    )
    if options.json != "-":
        print("\n".join(lines))
    records = [pair_record(name, pair) for name, pair in pairs.items()]
    write_json(
        options.json,
        {
            "format": LIST_FORMAT,
            "pairs": records,
            "omitted": [vars(each) for each in omissions],
        },
    )
    return int(any(each.failed for each in omissions))


def _scripts(source: str | None) -> list[Path]:
    """The scripts that `source` names, or none if it names a model."""
    if source is None or source == "-":
        return []
    path = Path(source)
    if path.is_dir():
        if not (paths := scripts_in(path)):
            raise ReprogenError(
                f"{path}: the folder holds no script. Write some with `reprogen generate`."
            )
        return paths
    if path.suffix == ".py" and path.is_file() and is_script(read_text(path)):
        read_file(path)  # a lone damaged script is an error
        return [path]
    return []


def _read(paths: list[Path]) -> tuple[dict[str, Pair], list[Omission]]:
    pairs, omissions = {}, []
    for path in paths:
        try:
            pairs[path.name] = read_file(path).pair
        except ReprogenError as error:
            omissions.append(
                Omission(None, path.name, str(error).removeprefix(f"{path}: "))
            )
    return pairs, omissions
