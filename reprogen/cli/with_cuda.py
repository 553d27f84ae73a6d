"""Run a command so that its TVM finds pip's CUDA: for an RPC server with no toolkit."""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

from ..system.errors import ReprogenError
from . import options


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_command(parser)


def run(given: argparse.Namespace) -> int:
    from ..engine.commands import run_in_foreground
    from ..system.pip_cuda import as_toolkit, pip_cuda

    if not (cuda := pip_cuda()):
        raise ReprogenError(
            'pip\'s CUDA is not here. Install reprogen with its extra: pip install ".[cuda]"'
        )
    with tempfile.TemporaryDirectory(prefix="reprogen-") as scratch:
        libraries = [os.environ.get("LD_LIBRARY_PATH"), str(cuda / "lib")]
        variables = {
            "CUDA_PATH": as_toolkit(cuda, Path(scratch)),
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        }
        return run_in_foreground(given.command, variables)
