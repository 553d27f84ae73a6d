"""MetaSchedule proposes; each candidate then runs as the script that would hold it."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...engine import Pool
from ...engine.dispatch import Job, cores, run_jobs
from ...engine.rules import make_target
from ...engine.setup import Setup
from ...engine.tracker import Tracker
from ...frontend.metaschedule.store import FAILED, RecordStore, fastest_first
from ...frontend.metaschedule.workloads import TUNED, with_traces, workload_of
from ...model.formulas import evaluate
from ...model.options import RunOptions
from ...model.reproducer import Reproducer
from ...model.result import Check, Result, Status
from ...system.errors import ReprogenError, describe, headline
from .task import Task

# Small, so that the cost model learns, and Ctrl-C loses little, even in a short search.
_BATCH = 16
# The quickest in a short measurement may only have been lucky.
_FINALISTS = 3
# In multiply-adds: the largest sample that is quick enough to check for each candidate.
_MOST_WORK_ON_CPU, _MOST_WORK_ON_GPU = 2e7, 1e10


@dataclass
class Tuner:
    store: RecordStore
    pool: Pool
    options: RunOptions
    tracker: Tracker | None
    say: Callable[[str], None]

    def prepare(self, task: Task) -> None:
        """Choose the sample, and time the script as it is."""
        self.say(f"{task.path.name}: timing its own schedule")
        reproducer, given = task.reproducer, self.options.variables
        chosen = {n: given[n][0] for n in reproducer.pair.variables if n in given}
        samples = [sample | chosen for sample in reproducer.samples]
        on_cpu = (self.options.target or reproducer.target).is_cpu
        most = _MOST_WORK_ON_CPU if on_cpu else _MOST_WORK_ON_GPU
        work = reproducer.analysis.cases[0].work
        affordable = [sample for sample in samples if evaluate(work, sample) <= most]
        task.sample = affordable[-1] if affordable else samples[0]
        [result] = self._run(task, [reproducer], ())
        task.target, task.baseline = result.environment.target, _seconds(result)
        if result.status is Status.SKIPPED:
            task.note, task.untestable = headline(result.error), True
        elif task.target:
            task.trials = len(self.records(task))

    def tune(self, task: Task, trials: int, few_shot: bool, top_k: int) -> None:
        try:
            if trials > 0:
                self._search(task, trials, few_shot)
        except ReprogenError:
            raise
        except Exception as error:
            task.note = f"MetaSchedule raised {describe(error)}"
        self._choose(task, top_k)

    def records(self, task: Task) -> list[Any]:
        database, module = self.store.database, workload_of(
            task.reproducer, task.sample
        )
        if not database.has_workload(module):
            return []
        workload, target = database.commit_workload(module), str(_tuning_target(task))
        return [
            record
            for record in database.get_all_tuning_records()
            if record.workload.same_as(workload) and str(record.target) == target
        ]

    def _search(self, task: Task, trials: int, few_shot: bool) -> None:
        from tvm.s_tir import meta_schedule as ms

        database, target = self.store.database, _tuning_target(task)
        module = workload_of(task.reproducer, task.sample)
        strategy, model = "replay-trace", None
        if not few_shot:
            strategy = ms.search_strategy.EvolutionarySearch(
                population_size=128, init_min_unmeasured=_BATCH
            )
            model = _cost_model()
        context = ms.TuneContext(
            module,
            target=target,
            space_generator="post-order-apply",
            search_strategy=strategy,
            # A resumed run draws anew.
            rand_state=self.options.seed + 1 + len(self.records(task)),
            num_threads=cores(),
        )
        context.pre_tuning(
            trials, min(trials, _BATCH), database=database, cost_model=model
        )
        workload, done = database.commit_workload(module), 0
        while done < trials and (
            batch := list(context.generate_measure_candidates() or [])
        ):
            self.say(f"{task.path.name}: trial {done + 1} of {trials}")
            results = self._try(task, [candidate.sch.trace for candidate in batch])
            outcomes = []
            for candidate, seconds in zip(batch, map(_seconds, results), strict=True):
                record = ms.database.TuningRecord(
                    candidate.sch.trace,
                    workload,
                    [seconds or FAILED],
                    target,
                    candidate.args_info,
                )
                database.commit_tuning_record(record)
                outcome = ([seconds], None) if seconds else (None, "failed")
                outcomes.append(ms.runner.RunnerResult(*outcome))
            self.store.save()
            done += len(batch)
            task.trials += len(batch)
            context.notify_runner_results(batch, outcomes)
            if model and done < trials:
                model.update(context, batch, outcomes)
        context.post_tuning()

    def _choose(self, task: Task, top_k: int) -> None:
        """The fastest records that match the reference now, whoever measured them."""
        records = self.records(task)
        task.trials = len(records)
        waiting = [record.trace for record in fastest_first(records)]
        winners: list[tuple[float, Any]] = []
        size = max(top_k, _FINALISTS)
        while waiting and len(winners) < top_k:
            batch, waiting = waiting[:size], waiting[size:]
            for trace, result in zip(batch, self._try(task, batch), strict=True):
                if not (seconds := _seconds(result)):
                    continue
                if all(row.check is Check.MATCHED for row in result.measurements):
                    winners.append((seconds, trace))
                else:
                    task.note = f"it can't be checked: {result.measurements[0].reason}"
                    waiting = []
        if not winners:
            why = f": {task.note}" if task.note else ""
            task.note = f"none of {task.trials} candidates built, ran and matched{why}"
            return
        winners.sort(key=lambda winner: winner[0])
        task.best, task.note = winners[0][0], None
        traces = [trace for _, trace in winners[:top_k]]
        task.tuned = with_traces(task.reproducer, task.sample, traces)

    def _try(self, task: Task, traces: Sequence[Any]) -> list[Result]:
        """Run each trace, and note in `task` what goes wrong."""
        scripts = [
            with_traces(task.reproducer, task.sample, [trace]) for trace in traces
        ]
        results = self._run(task, scripts, (TUNED,))
        for script, result in zip(scripts, results, strict=True):
            if result.check is Check.MISMATCHED:
                wrong = replace(
                    script, schedule=TUNED, target=task.target or script.target
                )
                task.wrong.append(wrong.recording(result))
            if result.error:
                task.note = headline(result.error)
        return results

    def _run(
        self, task: Task, scripts: Sequence[Reproducer], schedules: tuple[str, ...]
    ) -> list[Result]:
        sizes = {name: [size] for name, size in task.sample.items()}
        options = replace(self.options, variables=sizes, schedules=schedules)
        setup = Setup(task.path, doubts_failures=TUNED not in schedules)
        jobs = [Job(task.path.name, each, options, setup) for each in scripts]
        return run_jobs(self.pool, jobs, tracker=self.tracker)


def _seconds(result: Result) -> float | None:
    rows = result.timed() if result.status is Status.PASSED else []
    return sum(row.seconds for row in rows) / len(rows) if rows else None


def _tuning_target(task: Task) -> Any:
    assert task.target
    target = make_target(task.target)
    if task.target.is_cpu and "num-cores" not in target.attrs:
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
