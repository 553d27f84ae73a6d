"""Parsers for the values of options."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
from collections.abc import Callable

from ..kernel.inputs.samplers import (
    Sampling,
    grid_sampler,
    list_sampler,
    random_sampler,
)


def at_least(
    least: float, kind: Callable[[str], float] = float, most: float = 2**63 - 1
) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text):
            raise argparse.ArgumentTypeError(f"{text}: give a number from {least:g} up")
        if kind(text) > most:
            raise argparse.ArgumentTypeError(f"{text}: give at most {most:.0f}")
        return kind(text)

    return number


def percentage(text: str) -> float:
    value = at_least(0)(text.removesuffix("%"))
    if 0 < value < 1 and "%" not in text:  # it may be meant as a share
        raise argparse.ArgumentTypeError(f"{text}: give a percentage, such as 10%")
    return value / 100


def variable_values(text: str) -> tuple[str, list[int]]:
    return _named_sizes(text, 0, "give a name and whole numbers, as in n=1,32,128")


def input_shape(text: str) -> tuple[str, list[int]]:
    return _named_sizes(text, 1, "give a name and sizes, as in x=1,3,640,640")


def _named_sizes(text: str, least: int, advice: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    numbers = [
        int(size) if size.strip().isdecimal() else -1 for size in sizes.split(",")
    ]
    if not name.strip() or not all(least <= number < 2**63 for number in numbers):
        raise argparse.ArgumentTypeError(f"{text!r}: {advice}")
    return name.strip(), numbers


def named_function(text: str) -> tuple[str, str]:
    name, equals, function = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r}: give NAME=FILE.py:FUNCTION")
    return name, function


def sampling(text: str) -> Sampling:
    kind, _, rest = text.partition(":")
    try:
        if kind == "random":
            return Sampling(random_sampler(int(rest or 0)), 5)
        if kind == "list":
            samples = [_sample(each) for each in rest.split("/")]
            return Sampling(list_sampler(samples), len(samples))
        if text == "grid":
            return Sampling(grid_sampler(), 12)
        raise ValueError(kind)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r}: give random, random:SEED, grid, or list:n=1,m=4/n=2,m=8"
        ) from None


def _sample(text: str) -> dict[str, int]:
    assignments = (each.split("=") for each in text.split(","))
    return {name.strip(): int(size) for name, size in assignments}


def python(text: str) -> str:
    """A Python that is new enough for reprogen's workers."""
    if not (path := shutil.which(text)):
        raise argparse.ArgumentTypeError(
            f"{text}: no such program. Give the path of an environment's python."
        )
    probe = "import sys, numpy; print(sys.version_info >= (3, 10))"
    try:
        answer = subprocess.run([path, "-c", probe], capture_output=True, input=b"")
    except OSError as error:
        raise argparse.ArgumentTypeError(
            f"{text}: it can't be started ({error.strerror}). Give a Python that works."
        ) from None
    if not answer.stdout.rstrip().endswith(b"True"):
        raise argparse.ArgumentTypeError(
            f"{text}: this is no Python 3.10 or later with NumPy. Give the one that has your TVM."
        )
    return os.path.abspath(path)


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise argparse.ArgumentTypeError(
            f"{text!r}: give HOST:PORT, as in 127.0.0.1:9190"
        )
    return host.strip("[]"), int(port)
