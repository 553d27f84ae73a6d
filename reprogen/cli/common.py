"""What several verbs share: options, progress and output."""

from __future__ import annotations

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from ..errors import ReprogenError
from ..files import write_atomically
from ..harness.command import at_least
from ..harness.spec import variable_values
from ..kernel.samplers import (
    Sampler,
    grid_sampler,
    ladder_sampler,
    list_sampler,
    random_sampler,
)

if TYPE_CHECKING:
    from ..suite.remote import Tracker


def add_input_shape(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input-shape",
        type=_input_shape,
        action="append",
        default=[],
        metavar="x=1,3,640,640",
        help="fix the shape of an ONNX input; repeat for several",
    )


def _input_shape(text: str) -> tuple[str, list[int]]:
    name, _, dims = text.rpartition("=")
    sizes = [dim.strip() for dim in dims.split(",")]
    if not name or not all(size.isdecimal() and int(size) for size in sizes):
        raise argparse.ArgumentTypeError(
            f"{text!r}: give a name and sizes, as in x=1,3,640,640"
        )
    return name, [int(size) for size in sizes]


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A function that says what is going on, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("starting") as status:
        yield lambda text: status.update(Text(printable(text)))


def printable(text: object) -> str:
    """A name from a model or a script on one line, with no terminal control codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def add_outputs(parser: argparse.ArgumentParser, *kinds: str) -> None:
    for kind in kinds:
        parser.add_argument(
            f"--{kind}", metavar="FILE", help="write it there; - is standard output"
        )


def report_stream(*destinations: str | None) -> TextIO:
    """Where text for people goes: not to standard output if a file is written there."""
    return sys.stderr if "-" in destinations else sys.stdout


def write_output(destination: str, text: str) -> None:
    if destination == "-":
        sys.stdout.write(text)
    else:
        write_atomically(Path(destination), text)


def write_json(destination: str | None, value: Any) -> None:
    if destination:
        write_output(destination, json.dumps(value, indent=1) + "\n")


def add_sampler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sampler",
        type=_sampler,
        metavar="KIND",
        help="random, random:SEED, grid (powers of two), or list:n=1,m=4/n=2,m=8",
    )
    parser.add_argument(
        "--samples", type=at_least(1, int), metavar="N", help="how many samples"
    )


def chosen_sampler(options: argparse.Namespace) -> tuple[Sampler, int] | None:
    if not options.sampler and not options.samples:
        return None
    sampler, count = options.sampler or (ladder_sampler, options.samples)
    return sampler, options.samples or count


def _sampler(text: str) -> tuple[Sampler, int]:
    kind, _, rest = text.partition(":")
    with contextlib.suppress(ValueError):
        if kind == "random":
            return random_sampler(int(rest or 0)), 5
        if text == "grid":
            return grid_sampler(), 12
        if kind == "list":
            pairs = [
                [each.split("=") for each in sample.split(",")]
                for sample in rest.split("/")
            ]
            return list_sampler(
                [{k.strip(): int(v) for k, v in each} for each in pairs]
            ), len(pairs)
    raise argparse.ArgumentTypeError(
        f"{text!r}: give random, random:SEED, grid, or list:n=1,m=4/n=2,m=8"
    )


def add_variant(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", help="in place of the script's own")
    parser.add_argument(
        "--schedule", metavar="NAME", help="in place of the script's own"
    )
    parser.add_argument(
        "--var", type=variable_values, action="append", default=[], metavar="n=1,32"
    )


def require_new(output: Path, options: argparse.Namespace) -> None:
    if output.exists() and output.samefile(options.script):
        raise ReprogenError(
            f"{output}: this is the script itself. Choose another file with -o."
        )
    if output.is_file() and not options.force:
        raise ReprogenError(
            f"{output}: the file exists. Choose another with -o, or add --force."
        )


def add_rpc(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rpc-tracker",
        type=_address,
        metavar="HOST:PORT",
        help="measure on its servers",
    )
    parser.add_argument("--rpc-key", metavar="KEY", help="the key of those servers")


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise argparse.ArgumentTypeError(
            f"{text!r}: give HOST:PORT, as in 127.0.0.1:9190"
        )
    return host.strip("[]"), int(port)


def chosen_tracker(options: argparse.Namespace) -> Tracker | None:
    from ..suite.remote import Tracker

    if bool(options.rpc_tracker) != bool(options.rpc_key):
        raise ReprogenError("--rpc-tracker and --rpc-key go together. Give both.")
    return (
        Tracker(options.rpc_tracker[0], options.rpc_tracker[1], options.rpc_key)
        if options.rpc_key
        else None
    )
