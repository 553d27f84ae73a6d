"""Runs what was built here on a server of a TVM RPC tracker. This is a worker's part."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..harness.machine import choose_target
from ..harness.trial import Trial, UntestableError
from ..model.target import Target
from ..system.errors import ReprogenError, describe
from .tracker import Tracker

# TVM has no exception of its own for a connection that broke.
_BROKEN_CONNECTION = re.compile("[Ss]ocket|kShutdown|kReturn|Broken pipe|Channel")


@dataclass(frozen=True)
class RemoteCard:
    name: str
    target: Target


def remote_card(
    tracker: Tracker, named: Target, patience: float, queue: Path | None
) -> RemoteCard | None:
    """The card that a server has, if it has one."""
    if named.is_cpu:
        return None
    try:
        if not (gpu := tracker.session(patience, queue)[0].cuda(0)).exist:
            return None
        number = int(gpu.compute_version.replace(".", ""))
        arch = (
            f"sm_{number}a" if number >= 90 else f"sm_{number}"
        )  # as TVM's "cuda" has
        target = choose_target(str(named), None, gpu, arch)
        return RemoteCard(str(gpu.device_name), Target(target))
    except (ReprogenError, RuntimeError):  # each job meets it again, and reports it
        return None


@contextlib.contextmanager
def on_a_server(
    trial: Trial, lib: Any, tracker: Tracker, queue: Path | None
) -> Iterator[tuple[Any, Any]]:
    """Gives the library as the server has loaded it, and the server's device."""
    about = trial.environment
    with TemporaryDirectory() as folder:
        path = Path(folder, "kernel.so")
        trial.step(None, "linking the library")
        lib.export_library(str(path))
        trial.step(None, "waiting for an RPC server")
        try:
            session, address = tracker.session(trial.options.timeout, queue)
        except ReprogenError as error:
            raise UntestableError(str(error)) from None
        about["remote"] = address
        trial.step("run", f"loading the library on {address}")
        try:
            on_gpu = about["target_kind"] == "cuda"
            device = session.cuda(0) if on_gpu else session.cpu()
            if on_gpu and not device.exist:
                raise UntestableError(f"{address} has no CUDA GPU. Add --target llvm.")
            about["device"] = str(device.device_name) if on_gpu else f"CPU at {address}"
            session.upload(str(path))
            yield session.load_module(path.name), device
        except Exception as error:
            if not _BROKEN_CONNECTION.search(str(error)):
                raise
            trial.result["lost_server"] = True
            cause = f"lost the RPC server {address} ({describe(error)})"
            raise ConnectionError(cause) from None
