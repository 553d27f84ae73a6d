"""A MetaSchedule database's records as scripts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..frontend.extract.cases import make_pair
from ..frontend.extract.targets import target_name
from ..frontend.metaschedule.lookup import Databases
from ..frontend.metaschedule.store import fastest_first, seconds_of
from ..frontend.metaschedule.workloads import TUNED, by_workload, tuned_name
from ..kernel.text.digest import func_hash
from ..model.reproducer import Pair
from ..model.target import Target
from ..script.supplied import schedule_source
from .settings import Settings


def record_pairs(
    database: Any, model_name: str, settings: Settings, failed: bool
) -> Iterator[tuple[Pair, Settings]]:
    """For each workload and target its best records, or with `failed` each one that failed."""
    for kernel, records in by_workload(database).items():
        pair = make_pair(model_name, f"workload_{func_hash(kernel)[:8]}", kernel, None)
        by_target: dict[Target, list[Any]] = defaultdict(list)
        for record in records:
            target = (
                settings.target if record.target is None else target_name(record.target)
            )
            by_target[target].append(record)
        for target, group in by_target.items():
            for chosen in _scripts_of(group, failed, settings.databases.top_k):
                schedules = {
                    tuned_name(rank): schedule_source(record.trace)
                    for rank, record in enumerate(chosen, 1)
                }
                name = pair.prim_func
                if failed:
                    name += f"_failed_{func_hash(schedules[TUNED])[:8]}"
                if len(by_target) > 1:
                    name += f"_{func_hash(repr(target))[:4]}"
                own = replace(
                    settings,
                    target=target,
                    schedule=TUNED,
                    schedules=schedules,
                    databases=Databases(),
                )
                yield replace(pair, prim_func=name), own


def _scripts_of(records: list[Any], failed: bool, top_k: int) -> list[list[Any]]:
    """The records of each script."""
    if failed:
        return [[record] for record in records if seconds_of(record) is None]
    best = fastest_first(records)[:top_k]
    return [best] if best else []
