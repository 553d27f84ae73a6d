"""Builds here and measures on the servers of a TVM RPC tracker."""

from __future__ import annotations

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import ReprogenError, describe
from ..harness.machine import choose_compiler, choose_target
from ..harness.spec import Record, Sample, UntestableError
from .job import SuiteTrial, locked

LOST = "lost the RPC server"
_ANSWER_SECONDS = 5


@dataclass(frozen=True)
class Tracker:
    host: str
    port: int
    key: str
    priority: int = 1

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def ask(self, code: str, *arguments: Any) -> Any:
        """One request, with a time limit that TVM's own client doesn't have."""
        from tvm.rpc import base

        with socket.create_connection(
            (self.host, self.port), _ANSWER_SECONDS
        ) as connection:
            magic = struct.pack("<i", base.RPC_TRACKER_MAGIC)
            connection.sendall(magic)
            if base.recvall(connection, 4) != magic:
                raise ConnectionError("what answers is not an RPC tracker")
            base.sendjson(connection, [getattr(base.TrackerCode, code), *arguments])
            return base.recvjson(connection)[1]

    def servers(self) -> tuple[int, int]:
        """How many servers have the key, and how many of those are free."""
        try:
            summary = self.ask("SUMMARY")
        except OSError as error:
            raise ReprogenError(
                f"{self}: no RPC tracker answers ({error}). Start one with `python -m "
                "tvm.exec.rpc_tracker`, or check the address."
            ) from None
        keys = [
            server["key"].removeprefix("server:") for server in summary["server_info"]
        ]
        if self.key not in keys:
            raise ReprogenError(
                f"{self}: no server has the key {self.key!r}. Start one with that key, or "
                f"choose from: {', '.join(sorted(set(keys))) or 'none'}."
            )
        return keys.count(self.key), summary["queue_info"].get(self.key, {}).get(
            "free", 0
        )

    def session(self, patience: float, queue: Path) -> tuple[Any, str]:
        """A session on a free server, and its address. A deaf server costs another try."""
        from tvm import rpc

        with locked(queue):
            deadline = time.monotonic() + patience
            while time.monotonic() < deadline:
                try:
                    if not self.servers()[1]:
                        time.sleep(0.1)
                        continue
                    host, port, ticket = self.ask(
                        "REQUEST", self.key, "", self.priority
                    )
                except ReprogenError as error:
                    raise UntestableError(str(error)) from None
                except OSError:
                    continue
                if session := _within_time(rpc.connect, host, port, ticket):
                    return session[0], f"{host}:{port}"
        raise UntestableError(
            f"{self}: no server with the key {self.key!r} came free in {patience:g} s. Restart the servers."
        )


def _within_time(function: Any, *arguments: Any) -> list[Any]:
    """The answer in a list, which is empty if the call fails or blocks."""
    answer: list[Any] = []

    def call() -> None:
        with contextlib.suppress(Exception):
            answer.append(function(*arguments))

    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(_ANSWER_SECONDS)
    return answer


def remote_target(
    tracker: Tracker, named: str, patience: float, queue: Path
) -> str | None:
    """The target for the card that a server has, if it has one."""
    with contextlib.suppress(Exception):  # whatever is wrong, each job reports it
        gpu = tracker.session(patience, queue)[0].cuda(0)
        return choose_target(named, None, gpu)[1] if gpu.exist else None
    return None


class RemoteTrial(SuiteTrial):
    def place(self) -> tuple[Any, Any]:
        target, label = choose_target(self.script["TARGET"], self.options.target, None)
        self.environment.update(target=label, arch=target.attrs.get("arch"))
        if target.kind.name == "cuda":
            self.environment.update(choose_compiler())
        return target, None

    def measure_all(self, lib: Any, device: Any, samples: list[Sample]) -> None:
        with TemporaryDirectory() as folder:
            path = Path(folder, "kernel.so")
            self.step(None, "linking the library")
            lib.export_library(str(path))
            self.step(None, "waiting for an RPC server")
            session, address = self.options.tracker.session(
                self.options.timeout, self.options.lock
            )
            self.environment["remote"] = address
            self.step("run", f"loading the library on {address}")
            with self.watching():
                on_gpu = "compiler" in self.environment
                device = session.cuda(0) if on_gpu else session.cpu()
                if on_gpu and not device.exist:
                    raise UntestableError(
                        f"The server {address} has no CUDA GPU. Add --target llvm."
                    )
                self.environment["device"] = (
                    str(device.device_name) if on_gpu else f"CPU at {address}"
                )
                session.upload(str(path))
                remote = session.load_module(path.name)
        with self.watching():
            super().measure_all(remote, device, samples)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if any(
                word in str(error)
                for word in (
                    "Socket",
                    "socket",
                    "kShutdown",
                    "kReturn",
                    "Broken pipe",
                    "Channel",
                )
            ):
                raise ConnectionError(
                    f"{LOST} {self.environment['remote']} ({describe(error)})"
                ) from None
            raise

    @contextlib.contextmanager
    def turn(self, doing: str, timing: bool) -> Iterator[None]:
        self.step("run", doing)  # a session is the server's alone
        yield


def lost_server(result: Record) -> bool:
    """Whether the server may be to blame, and not the kernel."""
    error = result["error"] or ""
    return result["stage"] == "run" and (
        LOST in error or error.startswith(("hang", "the process died"))
    )
