"""A client of TVM's RPC tracker that never blocks for ever."""

from __future__ import annotations

import socket
import struct
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..system.errors import ReprogenError, describe
from .locks import locked

_ANSWER_SECONDS = 5


class Servers(NamedTuple):
    total: int
    free: int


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

    def servers(self) -> Servers:
        """Those that have the key."""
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
        queue = summary["queue_info"].get(self.key, {})
        return Servers(keys.count(self.key), queue.get("free", 0))

    def session(self, patience: float, queue: Path | None) -> tuple[Any, str]:
        """A session on a free server, and its address. A silent server costs another try."""
        trouble = ""
        with locked(queue):
            deadline = time.monotonic() + patience
            while time.monotonic() < deadline:
                if not self.servers().free:
                    time.sleep(0.1)
                    continue
                try:
                    host, port, ticket = self.ask(
                        "REQUEST", self.key, "", self.priority
                    )
                    return _connect(host, port, ticket), f"{host}:{port}"
                except Exception as error:
                    trouble = f" (the last try gave {describe(error)})"
        raise ReprogenError(
            f"{self}: no server with the key {self.key!r} came free in {patience:g} s"
            f"{trouble}. Restart the servers."
        )


def _connect(host: str, port: int, ticket: str) -> Any:
    from tvm import rpc

    session: Future[Any] = Future()

    def connect() -> None:
        try:
            session.set_result(rpc.connect(host, port, ticket))
        except Exception as error:
            session.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    return session.result(_ANSWER_SECONDS)
