"""Hands jobs to workers and devices."""

from __future__ import annotations

import argparse
import os
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

from ..harness.spec import Record
from .job import Job, SuiteTrial, outcome, run_job, visible_gpus
from .pool import Pool, WorkerDiedError
from .remote import RemoteTrial, Tracker, lost_server, remote_target


def cores() -> int:
    return (
        len(os.sched_getaffinity(0))
        if hasattr(os, "sched_getaffinity")
        else os.cpu_count() or 1
    )


def pool_for(jobs: Sequence[Job], python: str | None = None) -> Pool:
    """A pool that has imported the intrinsics if several of the jobs may want them."""

    def may_tensorise(job: Job) -> bool:
        kernel = job.constants.get("KERNEL", "")
        on_cpu = "llvm" in str(job.options.target or job.constants.get("TARGET"))
        return (
            not on_cpu
            and "T.init()" in kernel
            and ("float16" in kernel or '"int8"' in kernel)
        )

    return Pool(sum(map(may_tensorise, jobs)) > 1, python)


def run_jobs(
    pool: Pool,
    jobs: Sequence[Job],
    done: Callable[[Job, Record], None],
    workers: int | None = None,
    tracker: Tracker | None = None,
) -> None:
    """Call `done`, in this thread, as each job ends. If it is interrupted, the pool is closed."""
    if not jobs:
        return
    target = jobs[0].options.target
    gpus: list[str] = []
    if tracker:
        devices = pool.call(tracker.servers)[0]
        if not target and (named := jobs[0].constants.get("TARGET")):
            target = pool.call(
                remote_target,
                tracker,
                named,
                jobs[0].options.timeout,
                pool.scratch / "lock-None",
            )
    else:
        gpus = [] if "llvm" in (target or "") else pool.call(visible_gpus)
        devices = len(gpus)
    busy: Counter[str | None] = Counter(dict.fromkeys([*gpus] if gpus else [None], 0))
    choosing = threading.Lock()

    def run(job: Job) -> Record:
        with choosing:
            gpu = min(busy, key=busy.__getitem__)
            busy[gpu] += 1
        changes = {
            "lock": pool.scratch / f"lock-{gpu}",
            "tracker": tracker,
            "target": target,
        }
        if job.options.build_only:
            changes["lock"] = None
        job = replace(job, options=argparse.Namespace(**vars(job.options) | changes))
        try:
            return pool.call(run_job, job, gpu, RemoteTrial if tracker else SuiteTrial)
        except WorkerDiedError as error:
            return outcome(job, "skipped", None, str(error))
        finally:
            with choosing:
                busy[gpu] -= 1

    def report(job: Job, result: Record) -> None:
        done(
            job,
            {"script": job.name}
            | result
            | {"kernel": job.constants.get("KERNEL", "").lstrip("\n")},
        )

    with ThreadPoolExecutor(workers or max(cores(), devices + 1)) as executor:
        try:
            futures = {executor.submit(run, job): job for job in jobs}
            suspects = []
            for future in as_completed(futures):
                if tracker and lost_server(future.result()):
                    suspects.append((futures[future], future.result()))
                else:
                    report(futures[future], future.result())
            # Last and one at a time: a kernel that crashes servers must not cost the others
            # theirs.
            for job, first in suspects:
                second = executor.submit(run, job).result()
                if second["status"] == "skipped":
                    second["error"] = (
                        f"{first['error']}. On the retry: {second['error']}"
                    )
                report(job, second | {"retried": True})
        except BaseException:
            executor.shutdown(wait=False, cancel_futures=True)
            pool.close()
            raise
