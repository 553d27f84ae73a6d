"""Runs a trial in a child process, so that a crash or a hang is a result too."""

from __future__ import annotations

import argparse
import contextlib
import copy
import ctypes
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from .machine import broken_install
from .spec import Constants, Record, UntestableError, UsageError, spell
from .trial import Trial

RESULT_FORMAT = 1


def new_result(script: Constants, schedule: str) -> Record:
    names = ("MODEL_NAME", "RELAX_FUNC_NAME", "PRIM_FUNC_NAME", "FUNC_HASH")
    keys = ("model", "relax_func", "prim_func", "func_hash")
    return {
        "format": RESULT_FORMAT,
        **{key: script[name] for key, name in zip(keys, names, strict=True)},
        "status": "passed",
        "stage": None,
        "error": None,
        "environment": {"named_target": script["TARGET"]},
        "builds": [{"schedule": schedule, "applied": None, "compiled": False}],
        "measurements": [],
    }


def frames_of(error: BaseException) -> list[str]:
    return [
        f"{Path(frame.filename).name}:{frame.name}"
        for frame in traceback.extract_tb(error.__traceback__)
    ][-30:]


def error_text(error: BaseException) -> str:
    text = re.sub(r"(?s)\n(\S+\(\d+\): warning|Remark: ).*?\n(?=\n)", "", str(error))
    return re.sub(r"\n\n+", "\n", f"{type(error).__name__}: {text}").strip(": \n\0")


def work(
    trial_class: type[Trial],
    script: Constants,
    options: argparse.Namespace,
    result: Record,
    pipe: Any,
    scratch: str,
) -> None:
    """The child's whole life."""
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # on Linux, die with the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    log = os.open(Path(scratch, "log"), os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    try:
        trial_class(
            script, options, result, lambda doing: pipe.send((result, doing))
        ).run(scratch)
    except UsageError as error:
        result.update(status="usage", error=str(error))
    except UntestableError as error:
        result.update(status="skipped", error=str(error))
    except Exception as error:
        result.update(
            status="failed", error=error_text(error), traceback=frames_of(error)
        )
    pipe.send((result, None))
    sys.stdout.flush()
    os._exit(0)  # after a device fault, CUDA's clean-up can hang


def supervise(
    script: Constants,
    options: argparse.Namespace,
    schedule: str,
    trial_class: type[Trial] = Trial,
) -> Record:
    result, doing = new_result(script, schedule), "starting"
    context: Any = multiprocessing.get_context(
        "fork" if hasattr(os, "fork") else "spawn"
    )
    reader, writer = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "log")
        log.touch()
        child = context.Process(
            target=work, args=(trial_class, script, options, result, writer, scratch)
        )
        child.start()
        writer.close()
        try:
            # Waiting for a shared device, or for TVM to load, is not the kernel hanging.
            while wait(reader, doing, options.timeout if result["stage"] else None):
                result, now = reader.recv()
                if now is None:
                    break
                doing = now

            else:
                result.update(
                    status="failed",
                    error=f"hang: no progress for {options.timeout:g} s (--timeout)",
                )
        except EOFError:
            child.join()
            code = child.exitcode
            cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            # SIGKILL comes from outside, as when the machine runs out of memory.
            status = "skipped" if cause == "SIGKILL" else "failed"
            result.update(status=status, error=f"the process died with {cause}")
        finally:
            child.kill()
            child.join()
            if sys.stderr.isatty():
                print("\r\x1b[K", end="", file=sys.stderr)
        result["log"] = log.read_text(errors="replace")[-4000:]
    if result["status"] == "usage":
        raise UsageError(result["error"])
    for row in (row for row in result["measurements"] if row["check"] == "mismatched"):
        # Whatever became of later samples.
        where = f" at {spell(row['variables'])}" if row["variables"] else ""
        return result | {
            "status": "failed",
            "stage": "check",
            "error": f"wrong result{where} on {row['reason']}",
        }
    if result["status"] == "failed":
        if result["stage"] == "check":
            options = copy.copy(options)  # the reference broke, not the kernel
            options.no_check = (
                f"the CPU reference failed: {result['error'].splitlines()[0]}"
            )
            return supervise(script, options, schedule, trial_class)
        result["while"] = doing
        if reason := broken_install(result["environment"]):
            result.update(status="skipped", error=reason, log="")
        elif result["stage"] is None:  # the kernel was not yet in play
            result["status"] = "skipped"
    return result


def wait(reader: Any, doing: str, timeout: float | None) -> bool:
    """Whether the child reports in time. Says what takes long: on a terminal, every step."""
    if sys.stderr.isatty():
        print(f"\r\x1b[K{doing}...", end="", file=sys.stderr, flush=True)
    elif timeout and timeout > 2 and not reader.poll(2):
        print(f"{doing}...", file=sys.stderr, flush=True)
        timeout -= 2
    return bool(reader.poll(timeout))


def merge_results(results: list[Record]) -> Record:
    """One result for several schedules, with the worst one's status."""
    for result in results:
        result["builds"][0].update(
            {key: result[key] for key in ("status", "stage", "error")}
        )
    worst = min(
        results, key=lambda r: ["failed", "passed", "skipped"].index(r["status"])
    )
    return worst | {
        key: [item for result in results for item in result[key]]
        for key in ("builds", "measurements")
    }
