"""The `reprogen` command. Each verb's module parses, calls and prints."""

from __future__ import annotations

import argparse
import contextlib
import gc
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence

from ..system.errors import CantEmulateError, ReprogenError
from ..system.signals import interrupt, on_termination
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
    with_cuda,
)
from .output import require_room_for_reports
from .streams import forgiving_streams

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
    "with-cuda": with_cuda,
}


def main(argv: Sequence[str] | None = None) -> int:
    warnings.formatwarning = lambda message, *_, **__: f"reprogen: warning: {message}\n"
    with forgiving_streams() as lost, on_termination(interrupt), _rare_collections():
        code = _exit_code_of(_parser().parse_args(argv))
        sys.stdout.flush()
        if lost and isinstance(lost[0], BrokenPipeError):  # as under `| head`
            return code or 141
        if lost:
            return _complain(f"standard output can't be written ({lost[0].strerror}).")
    return code


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Syntax trees are many objects, which Python's collector would search again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="reprogen",
        description="One runnable reproducer for each kernel of a TVM model.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show it, and exit")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="COMMAND")
    for name, module in _VERBS.items():
        module.configure(
            verbs.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    return parser


class _Version(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, *_: object, **__: object
    ) -> None:
        from importlib import metadata  # slow to import

        for name in ("reprogen", "apache-tvm", "apache-tvm-ffi"):
            try:
                print(name, metadata.version(name))
            except metadata.PackageNotFoundError:
                print(name, "is not installed as a package")
        parser.exit()


def _exit_code_of(given: argparse.Namespace) -> int:
    """1 is a verb's verdict, so no exception ends in it."""
    try:
        require_room_for_reports(
            [getattr(given, name) for name in getattr(given, "output_options", ())],
            [getattr(given, side) for side in ("old", "new") if side in given],
        )
        verb = _VERBS[given.verb].run
        if getattr(given, "emulate", False):
            return emulate.run_under_emulator(verb, given)
        return int(verb(given))
    except CantEmulateError as error:
        print(f"reprogen: {error}", file=sys.stderr)
        return 125
    except ReprogenError as error:
        return _complain(str(error))
    except OSError as error:
        return _complain(
            f"{error}. Check the path, its permissions and the free space."
        )
    except (MemoryError, RecursionError) as error:
        cause = "large" if isinstance(error, MemoryError) else "deeply nested"
        return _complain(f"an input or an option's value is too {cause}. Reduce it.")
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        print("reprogen: this is a fault of reprogen. Report it.", file=sys.stderr)
        return 125


def _complain(text: str) -> int:
    print(f"reprogen: error: {text}", file=sys.stderr)
    return 2
