"""One script's turn in a suite. Everything here runs in a worker process."""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..extract.launches import BuildLog, compiler_output, host_instrument
from ..harness.command import add_trial_options, run_trials
from ..harness.spec import Record, UsageError
from ..harness.supervisor import merge_results, new_result
from ..harness.supplied import NumpyReference, supply_inputs
from ..harness.timing import statistics_of
from ..harness.trial import Trial
from .cache import CachedBuild


@dataclass
class Job:
    name: str
    constants: Record
    options: argparse.Namespace
    """The script's own options; see `trial_options` for the suite's additions."""
    edited_file: Path | None = None
    """Set if the file itself must run, because its harness may not be ours."""


def trial_options(**changes: Any) -> argparse.Namespace:
    """A script's default options, and what only a suite can set."""
    parser = argparse.ArgumentParser()
    add_trial_options(parser)
    extras = {
        "cache": False,
        "lock": None,
        "evaluator": None,
        "scheduled": None,
        "tracker": None,
    }
    return argparse.Namespace(**vars(parser.parse_args([])) | extras | changes)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class SuiteTrial(Trial):
    """Shares its device, and can take a module that was scheduled elsewhere."""

    @contextlib.contextmanager
    def turn(self, doing: str, timing: bool) -> Iterator[None]:
        # Any use of a GPU disturbs a neighbour's timing. A CPU has other cores.
        exclusive = self.options.lock and (timing or "compiler" in self.environment)
        self.step(None, "waiting for the device")
        with (
            locked(self.options.lock) if exclusive else contextlib.nullcontext(),
            super().turn(doing, timing),
        ):
            yield

    def compile(self, target: Any, instruments: Sequence[Any] = ()) -> Any:
        # A stored schedule is any code at all, so nothing says when its build is stale.
        if not self.options.cache or self.build["schedule"] in self.script.get(
            "SCHEDULES", {}
        ):
            return self.compile_anew(target, instruments)
        never_run = self.options.build_only or not self.environment.get("device")
        cache = CachedBuild(
            self.script, self.environment, target, self.build["schedule"], never_run
        )
        if found := cache.load():
            self.build.update(found[0])
            return found[1]
        lib = self.compile_anew(target, instruments)
        cache.save(self.build, lib)
        return lib

    def compile_anew(self, target: Any, instruments: Sequence[Any]) -> Any:
        if target.kind.name != "cuda":
            return super().compile(target, instruments)
        self.log = log = BuildLog()
        with compiler_output(log):
            lib = super().compile(target, [*instruments, host_instrument(log)])
        self.build["kernels"] = log.kernels()
        return lib

    def schedule(self, mod: Any, target: Any) -> Any:
        if not self.options.scheduled:
            return super().schedule(mod, target)
        import tvm

        self.build["applied"], saved = self.options.scheduled
        return tvm.ir.load_json(saved)

    def time(self, lib: Any, tensors: list[Any], device: Any) -> Record:
        if not (config := self.options.evaluator):
            return super().time(lib, tensors, device)
        times = list(
            map(float, lib.time_evaluator("main", device, **config)(*tensors).results)
        )
        return statistics_of(times) | {"cold": bool(config.get("f_preproc"))}


def visible_gpus() -> list[str]:
    """The GPUs, each as CUDA_VISIBLE_DEVICES would name it."""
    count = 0
    with contextlib.suppress(ImportError):
        import tvm

        while tvm.runtime.enabled("cuda") and tvm.cuda(count).exist:
            count += 1
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def run_job(job: Job, gpu: str | None, trial_class: type[Trial]) -> Record:
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the suite shows progress itself
    if job.edited_file:
        with locked(job.options.lock) if job.options.lock else contextlib.nullcontext():
            result = _run_file(job, job.edited_file)
    else:
        hooks = {"NumpyReference": NumpyReference, "supply_inputs": supply_inputs}
        try:
            result = run_trials(job.constants | hooks, job.options, trial_class)
        except UsageError as error:
            result = outcome(job, "skipped", None, str(error))
    result["environment"]["gpu"] = gpu
    return result


def outcome(job: Job, status: str, stage: str | None, error: str) -> Record:
    """The result of a job that gave none of its own."""
    unnamed = dict.fromkeys(
        ["MODEL_NAME", "RELAX_FUNC_NAME", "PRIM_FUNC_NAME", "FUNC_HASH", "TARGET"]
    )
    schedule = (job.options.schedule or [job.constants.get("SCHEDULE", "dlight")])[0]
    result = new_result(unnamed | job.constants, schedule)
    return merge_results(
        [result | {"status": status, "stage": stage, "error": error, "log": ""}]
    )


def script_arguments(options: argparse.Namespace) -> list[str]:
    """The command line that gives a script these options."""
    arguments = [
        f"--var={name}={','.join(map(str, values))}" for name, values in options.var
    ]
    arguments += [f"--schedule={name}" for name in options.schedule]
    for key, default in vars(trial_options()).items():
        value, flag = getattr(options, key), "--" + key.replace("_", "-")
        if key not in ("var", "schedule", "lock", "cache") and value != default:
            arguments.append(
                flag if value is True or key == "no_check" else f"{flag}={value}"
            )
    return arguments


def _run_file(job: Job, path: Path) -> Record:
    # A script says when a step takes long, and ends a hung step itself. So a long silence
    # is a hang in something that was added to it.
    patience = 2 * job.options.timeout + 20
    with tempfile.TemporaryDirectory() as folder:
        saved, log = Path(folder, "result.json"), Path(folder, "log")
        command = [
            sys.executable,
            str(path.resolve()),
            *script_arguments(job.options),
            f"--json={saved}",
        ]
        with (
            log.open("wb") as file,
            subprocess.Popen(command, stdout=file, stderr=file) as child,
        ):
            while child.poll() is None:
                if time.time() - log.stat().st_mtime > patience:
                    child.kill()
                    return outcome(
                        job, "failed", "run", f"hang: no progress for {patience:g} s"
                    )
                time.sleep(0.05)
        with contextlib.suppress(OSError, ValueError):
            return dict(json.loads(saved.read_text()))
        last = log.read_text(errors="replace").strip().splitlines()[-1:]
    status = "skipped" if child.returncode in (2, 125) else "failed"
    return outcome(
        job,
        status,
        None,
        ": ".join(
            [f"the script ended with code {child.returncode} and no result", *last]
        ),
    )
