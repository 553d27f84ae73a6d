"""The `reprogen` command. Each verb's module parses, calls and prints."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Sequence

from ..errors import CantEmulateError, ReprogenError
from . import (
    capture,
    compare,
    diff,
    emulate,
    export,
    generate,
    listing,
    reduce,
    run,
    textconv,
    tune,
    upgrade,
    verify,
)

_VERBS = {
    "generate": generate,
    "list": listing,
    "run": run,
    "diff": diff,
    "compare": compare,
    "capture": capture,
    "verify": verify,
    "emulate": emulate,
    "reduce": reduce,
    "tune": tune,
    "export": export,
    "upgrade": upgrade,
    "textconv": textconv,
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="reprogen",
        description="One runnable reproducer for each kernel of a TVM model.",
    )
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for name, module in _VERBS.items():
        module.configure(
            verbs.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    given = parser.parse_args(argv)
    warnings.formatwarning = lambda message, *_, **__: f"reprogen: warning: {message}\n"
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        verb = _VERBS[given.verb].run
        if getattr(given, "emulate", False):
            return emulate.run_under_emulator(verb, given)
        return int(verb(given))
    except CantEmulateError as error:
        print(f"reprogen: {error}", file=sys.stderr)
        return 125
    except ReprogenError as error:
        print(f"reprogen: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
