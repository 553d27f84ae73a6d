"""Calls functions in fresh processes, each forked from one that has imported TVM.

The server that forks never touches CUDA, and is a process group of its own, so closing the
pool leaves nothing behind. Unlike multiprocessing's, it doesn't import the user's program.
"""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..system.errors import ReprogenError

_T = TypeVar("_T")


class WorkerDiedError(RuntimeError):
    """The process ended without an answer."""


def require_fork() -> None:
    if not hasattr(os, "fork"):
        raise ReprogenError(
            "This command needs Linux or macOS. On Windows, use WSL2; a script by "
            "itself also runs there with --target llvm."
        )


def importable_copy(folder: Path) -> str:
    """An entry for sys.path that gives another Python reprogen, and nothing else of ours."""
    (folder / "path").mkdir()
    (folder / "path/reprogen").symlink_to(Path(__file__).parents[1].resolve())
    return str(folder / "path")


def start_server(
    python: str, scratch: Path, intrinsics: bool
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """The server, and the socket over which it is handed each call's connection."""
    control, theirs = socket.socketpair()
    # Not ``-m``, which would let a copy.py in the working folder hide a library.
    home = importable_copy(scratch)
    code = f"import sys; sys.path[0] = {home!r}; from {__name__} import serve; serve({theirs.fileno()}, {str(scratch)!r}, {intrinsics})"
    with theirs:
        server = subprocess.Popen(
            [python, "-c", code],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            env=os.environ | {"TMPDIR": str(scratch)},
        )
    return server, control


class Pool:
    def __init__(self, intrinsics: bool = False, python: str | None = None) -> None:
        """With `intrinsics`, TVM's tensor-core intrinsics are imported once for all.

        `python` needs TVM, but not reprogen.
        """
        require_fork()
        self.python = python or sys.executable
        self._folder = tempfile.TemporaryDirectory(prefix="reprogen-")
        self.scratch = Path(self._folder.name)
        self._lock = threading.Lock()
        self._server, self._control = start_server(
            self.python, self.scratch, intrinsics
        )

    def call(self, function: Callable[..., _T], *args: Any) -> _T:
        """Blocks until the answer comes. Call from several threads to work in parallel."""
        # A captured program's Python may lack cloudpickle, and has no need of it.
        has_it = importlib.util.find_spec("cloudpickle")
        pickler = importlib.import_module("cloudpickle") if has_it else pickle
        ours, theirs = socket.socketpair()
        with ours, ours.makefile("rb") as answers:
            try:
                with self._lock, theirs:
                    socket.send_fds(self._control, [b"."], [theirs.fileno()])
                ours.sendall(pickler.dumps((function, args)))
                succeeded, value = pickle.load(answers)
            except (OSError, EOFError, pickle.UnpicklingError):
                raise WorkerDiedError("the worker process died") from None
        if not succeeded:
            raise value
        return value  # type: ignore[no-any-return]

    @property
    def closed(self) -> bool:
        return self._server.returncode is not None

    def close(self) -> None:
        if not self.closed:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._server.pid, signal.SIGKILL)
            self._server.wait()
        self._control.close()
        with contextlib.suppress(OSError):
            self._folder.cleanup()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(descriptor: int, scratch: str, intrinsics: bool) -> None:
    from .worker import warm_up

    try:
        warm_up(intrinsics)
    except Exception:  # it only saves time, and a worker that needs it will fail itself
        traceback.print_exc()
    gc.freeze()  # else each worker's collector copies every page that it shares
    control = socket.socket(fileno=descriptor)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        while received := socket.recv_fds(control, 1, 1)[1]:
            if not os.fork():
                control.close()
                _answer(socket.socket(fileno=received[0]))
            os.close(received[0])
    shutil.rmtree(scratch, ignore_errors=True)  # the client was killed
    os.killpg(0, signal.SIGKILL)


def _answer(connection: socket.socket) -> None:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        connection.set_inheritable(False)
        function, args = pickle.load(connection.makefile("rb"))
        try:
            answer = True, function(*args)
        except ReprogenError as error:
            answer = False, error
        except Exception:
            answer = False, WorkerDiedError(traceback.format_exc())
        connection.sendall(pickle.dumps(answer))
    finally:
        os._exit(0)
