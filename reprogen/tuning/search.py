"""`tune`. MetaSchedule proposes; each candidate then runs as the script that would hold it."""

from __future__ import annotations

import argparse
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import ReprogenError, describe
from ..harness.machine import make_target
from ..harness.spec import Record, evaluate
from ..model import Reproducer
from ..script.read import constants
from ..script.render import Renderer
from ..suite.job import Job
from ..suite.pool import Pool
from ..suite.ranking import timed_rows
from ..suite.remote import Tracker
from ..suite.runner import cores, run_jobs
from ..suite.text import first_line
from .store import FAILED, Store, seconds_of
from .workloads import TUNED, with_traces, workload_of

_BATCH = 16
_FINALISTS = 3


@dataclass
class Task:
    path: Path
    reproducer: Reproducer
    sample: dict[str, int] = field(default_factory=dict)
    target: str = ""
    baseline: float | None = None
    """Seconds under the script's own schedule."""
    trials: int = 0
    best: float | None = None
    tuned: Reproducer | None = None
    wrong: list[Reproducer] = field(default_factory=list)
    note: str | None = None
    untestable: bool = False


@dataclass
class Tuner:
    store: Store
    pool: Pool
    options: argparse.Namespace
    tracker: Tracker | None
    say: Callable[[str], None]
    renderer: Renderer = field(default_factory=Renderer)

    def measure(
        self, task: Task, reproducers: Sequence[Reproducer], schedule: str | None
    ) -> list[Record]:
        jobs = []
        for index, reproducer in enumerate(reproducers):
            sizes = [(name, [size]) for name, size in task.sample.items()]
            options = argparse.Namespace(
                **vars(self.options)
                | {"var": sizes, "schedule": [schedule] if schedule else []}
            )
            jobs.append(
                Job(
                    str(index),
                    constants(self.renderer.render(reproducer))
                    | {"__file__": str(task.path)},
                    options,
                )
            )
        results: dict[str, Record] = {}
        run_jobs(
            self.pool,
            jobs,
            lambda job, result: results.update({job.name: result}),
            tracker=self.tracker,
        )
        return [results[job.name] for job in jobs]

    def prepare(self, task: Task) -> None:
        """Choose the sample, the largest that can be checked, and time the script as it is."""
        self.say(f"{task.path.name}: timing its own schedule")
        chosen = {
            name: sizes[0]
            for name, sizes in self.options.var
            if name in task.reproducer.pair.variables
        }
        samples = [sample | chosen for sample in task.reproducer.samples]
        on_cpu = "llvm" in (self.options.target or task.reproducer.target)
        work = task.reproducer.analysis["cases"][0]["work"]
        affordable = [
            s for s in samples if evaluate(work, s) <= (2e7 if on_cpu else 1e10)
        ]
        task.sample = affordable[-1] if affordable else samples[0]
        [result] = self.measure(task, [task.reproducer], None)
        task.target, task.baseline = result["environment"].get("target", ""), _seconds(
            result
        )
        if result["status"] == "skipped":
            task.note, task.untestable = first_line(result["error"]), True

    def records(self, task: Task) -> list[Any]:
        database, module = self.store.database, workload_of(
            task.reproducer, task.sample
        )
        if not database.has_workload(module):
            return []
        workload, target = database.commit_workload(module), str(
            _tuning_target(task.target)
        )
        return [
            r
            for r in database.get_all_tuning_records()
            if r.workload.same_as(workload) and str(r.target) == target
        ]

    def search(self, task: Task, trials: int, few_shot: bool) -> None:
        from tvm.s_tir import meta_schedule as ms

        database, module, target = (
            self.store.database,
            workload_of(task.reproducer, task.sample),
            _tuning_target(task.target),
        )
        strategy = (
            "replay-trace"
            if few_shot
            else ms.search_strategy.EvolutionarySearch(
                population_size=128, init_min_unmeasured=_BATCH
            )
        )
        model = None if few_shot else _cost_model()
        seed = (
            self.options.seed + 1 + len(self.records(task))
        )  # a resumed run draws anew
        context = ms.TuneContext(
            module,
            target=target,
            space_generator="post-order-apply",
            search_strategy=strategy,
            rand_state=seed,
            num_threads=cores(),
        )
        context.pre_tuning(
            trials, min(trials, _BATCH), database=database, cost_model=model
        )
        workload, done = database.commit_workload(module), 0
        while done < trials and (
            candidates := list(context.generate_measure_candidates() or [])
        ):
            self.say(f"{task.path.name}: trial {done + 1} of {trials}")
            scripts = [
                with_traces(task.reproducer, task.sample, [c.sch.trace])
                for c in candidates
            ]
            outcomes = []
            for candidate, script, result in zip(
                candidates, scripts, self.measure(task, scripts, TUNED), strict=True
            ):
                seconds = self._judge(task, script, result)
                database.commit_tuning_record(
                    ms.database.TuningRecord(
                        candidate.sch.trace,
                        workload,
                        [seconds or FAILED],
                        target,
                        candidate.args_info,
                    )
                )
                outcomes.append(
                    ms.runner.RunnerResult(
                        [seconds] if seconds else None, None if seconds else "failed"
                    )
                )
            self.store.save()
            done += len(candidates)
            context.notify_runner_results(candidates, outcomes)
            if model and done < trials:
                model.update(context, candidates, outcomes)
        context.post_tuning()

    def _judge(self, task: Task, script: Reproducer, result: Record) -> float | None:
        if result["stage"] == "check":
            task.wrong.append(replace(script, schedule=TUNED, target=task.target))
        if result["error"]:
            task.note = first_line(result["error"])
        return _seconds(result)

    def choose(self, task: Task, top_k: int) -> None:
        """The fastest records that match the reference now, whoever measured them."""
        records = self.records(task)
        task.trials = len(records)
        timed = sorted(
            (r for r in records if seconds_of(r) is not None),
            key=lambda r: seconds_of(r) or 0,
        )
        winners: list[tuple[float, Any]] = []
        while timed and len(winners) < top_k:
            batch, timed = (
                timed[: max(top_k, _FINALISTS)],
                timed[max(top_k, _FINALISTS) :],
            )
            scripts = [
                with_traces(task.reproducer, task.sample, [record.trace])
                for record in batch
            ]
            for record, script, result in zip(
                batch, scripts, self.measure(task, scripts, TUNED), strict=True
            ):
                seconds = self._judge(task, script, result)
                if seconds and all(
                    row["check"] == "matched" for row in result["measurements"]
                ):
                    winners.append((seconds, record.trace))
                elif seconds:
                    task.note, timed = (
                        f"it can't be checked: {result['measurements'][0]['reason']}",
                        [],
                    )
        winners.sort(key=lambda winner: winner[0])
        if winners:
            task.best, task.note = winners[0][0], None
            task.tuned = with_traces(
                task.reproducer, task.sample, [trace for _, trace in winners[:top_k]]
            )
        else:
            task.note = f"none of {task.trials} candidates built, ran and matched" + (
                f": {task.note}" if task.note else ""
            )

    def tune(self, task: Task, trials: int, few_shot: bool, top_k: int) -> None:
        try:
            if trials > 0:
                self.search(task, trials, few_shot)
        except ReprogenError:
            raise
        except Exception as error:
            task.note = f"MetaSchedule raised {describe(error)}"
        self.choose(task, top_k)


def split_budget(
    total: int, costs: Sequence[float | None], done: Sequence[int]
) -> list[int]:
    """The trials still to run, so that in all each task's share follows its cost.

    A task of unknown cost counts as an average one.
    """
    known = [cost for cost in costs if cost]
    weights = [cost or (sum(known) / len(known) if known else 1) for cost in costs]
    more = [0] * len(costs)
    for _ in range(total - sum(done) if costs else 0):
        counts = [a + b for a, b in zip(done, more, strict=True)]
        more[
            max(
                range(len(costs)),
                key=lambda i: (
                    weights[i] / counts[i] if counts[i] else math.inf,
                    weights[i],
                ),
            )
        ] += 1
    return more


def _seconds(result: Record) -> float | None:
    rows = timed_rows(result) if result["status"] == "passed" else []
    return sum(row["median"] for row in rows) / len(rows) if rows else None


def _tuning_target(label: str) -> Any:
    target = make_target(label)
    if target.kind.name == "llvm" and "num-cores" not in target.attrs:
        return make_target(json.dumps(json.loads(str(target)) | {"num-cores": cores()}))
    return target


def _cost_model() -> Any:
    from tvm.s_tir.meta_schedule.cost_model import XGBModel

    try:
        import xgboost  # noqa: F401
    except ImportError:
        raise ReprogenError(
            "Tuning needs reprogen's extra 'tune'. Run: pip install xgboost-cpu, or use --few-shot."
        ) from None
    return XGBModel(num_warmup_samples=_BATCH, num_tuning_cores=cores())
