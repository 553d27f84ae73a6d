"""The harness's own rules, for code that has to agree with what a script will do."""

from __future__ import annotations

import contextlib
import difflib
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..harness import building, machine, trial
from ..harness.helpers import sizes as harness_sizes
from ..harness.isolating import describe_error
from ..kernel.ir.reader import read_kernel
from ..model.failure import Cause, cause_of_exception
from ..model.formulas import Sizes, evaluate
from ..model.options import RunOptions
from ..model.reproducer import Reproducer
from ..system.errors import ReprogenError

DLIGHT_RULES = tuple(building.RULES[:5])
"""Those that the schedule `dlight` tries, in order."""
BUILT_IN_SCHEDULES = tuple(building.BUILT_IN_SCHEDULES)
_FROZEN = ("importlib._bootstrap", "importlib._bootstrap_external", "runpy")


def speed_up_parsing() -> None:
    """Spares TVMScript's inspect.stack() a search of all modules for each frame."""
    inspect.modulesbyfile.update({f"<frozen {name}>": name for name in _FROZEN})
    inspect.modulesbyfile.update({"<string>": "__main__", "<ast>": "__main__"})


@contextlib.contextmanager
def _as_bad_input(subject: object) -> Iterator[None]:
    try:
        yield
    except trial.UsageError as error:
        raise ReprogenError(f"{subject}: {error}.") from None


def require_schedule(name: str, stored: Iterable[str], subject: object) -> None:
    if name not in (known := [*BUILT_IN_SCHEDULES, *stored]):
        raise ReprogenError(
            f"{subject}: no schedule {name!r}: choose from {', '.join(known)}."
        )


def choose_sizes(
    samples: Sequence[Sizes],
    chosen: Mapping[str, Sequence[int]],
    limits: Sequence[str],
    subject: object,
) -> list[Sizes]:
    """Each combination of the chosen sizes, completed from the first sample that fits."""

    def kept(sizes: Sizes) -> dict[str, bool]:
        return {limit: evaluate(limit, sizes) for limit in limits}

    with _as_bad_input(subject):
        return list(harness_sizes.choose_sizes(dict(chosen), samples, kept))


def with_choices(
    reproducer: Reproducer, options: RunOptions, subject: object
) -> Reproducer:
    """The script that needs no flag for the options' target, schedule and variables."""
    schedule = options.schedules[0] if options.schedules else reproducer.schedule
    require_schedule(schedule, reproducer.schedules, subject)
    tuned_at = reproducer.tuned_at.get(schedule, {})
    chosen = {**options.variables, **{name: [size] for name, size in tuned_at.items()}}
    known = reproducer.pair.variables
    if unknown := sorted(chosen.keys() - known.keys()):
        raise ReprogenError(
            f"{subject}: no variable {unknown[0]}. It has: {', '.join(known) or 'none'}."
        )
    if chosen:
        analysis = reproducer.analysis
        positive = [
            f"{name} > 0" for name in chosen if name not in analysis.may_be_zero
        ]
        limits = [*reproducer.limits, *positive]
        samples = tuple(choose_sizes(reproducer.samples, chosen, limits, subject))
        analysis = replace(analysis, extra_samples=())
        reproducer = replace(reproducer, samples=samples, analysis=analysis)
    target = options.target or reproducer.target
    return replace(reproducer, target=target, schedule=schedule)


def make_target(name: str) -> Any:
    """TVM's Target. Call it where TVM may be imported."""
    import tvm

    try:
        return machine.make_target(str(name))
    except trial.UsageError as error:
        tags = ["native", "llvm", "cuda", *map(str, tvm.target.list_tags())]
        near = sorted((tag for tag in tags if name.lower() in tag), key=len)
        near += difflib.get_close_matches(name, tags, 1, 0)
        raise ReprogenError(f"{error}; did you mean {near[0]}?") from None


def parse_kernel(kernel: str) -> Any:
    """A fresh IRModule, in which the kernel is called main."""
    import tvm

    func, callees = tvm.script.from_source(*building.respelled(kernel)), {}
    if isinstance(func, tvm.IRModule):
        entry = read_kernel(kernel).name
        callees = {v: f for v, f in func.functions_items() if v.name_hint != entry}
        func = func[entry]
    return tvm.IRModule(callees | {"main": func.with_attr("global_symbol", "main")})


def is_well_formed_after(kernel: str, schedule: str) -> bool:
    """By TVM's own test. `schedule` is the source of one."""
    import tvm

    scope: dict[str, Any] = {
        "tvm": tvm,
        "s_tir": tvm.s_tir,
        "T": tvm.script.tirx,
    }
    exec(schedule, scope)
    sch = tvm.s_tir.Schedule(parse_kernel(kernel))
    sch.work_on("main")
    scope["schedule"](sch)
    return is_well_formed_kernel(sch.mod["main"])


def is_well_formed_kernel(func: Any) -> bool:
    import tvm

    analysis = tvm.s_tir.analysis
    if not hasattr(analysis, "verify_well_formed"):
        analysis = tvm.tirx.analysis
    return bool(analysis.verify_well_formed(func, assert_mode=False))


def passes_that_change(kernel: str) -> list[str]:
    """Of TVM's pipeline for a CPU, in their order."""
    import tvm

    names: list[str] = []
    texts: list[str] = []

    @tvm.instrument.pass_instrument
    class Watcher:
        def run_after_pass(self, module: Any, info: Any) -> None:
            texts.append(module.script())
            if texts[-2:-1] != texts[-1:]:
                names.append(str(info.name))

    with tvm.transform.PassContext(instruments=[Watcher()]):
        tvm.tirx.build(parse_kernel(kernel), "llvm")
    return list(dict.fromkeys(names))


def cause_of(error: BaseException) -> Cause:
    """As it would be for a script that failed with this exception."""
    described = describe_error(error)
    return cause_of_exception(described["error"], described["traceback"])
