"""What the spy sees, as plain data that needs no TVM to read."""

from __future__ import annotations

import contextlib
import inspect
import json
import re
import traceback
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import ReprogenError
from ..extract import extract
from ..extract.targets import target_name
from ..harness.build import DLIGHT_RULES, dlight_rule
from ..harness.supervisor import error_text, frames_of
from ..model import Pair
from ..script.supplied import definition_source, schedule_source

_SMALL_CONSTANT = 64


@dataclass
class Kernel:
    pair: Pair
    target: str
    pass_context: dict[str, Any]
    schedule: str = "none"
    stored: str | None = None


@dataclass
class Breakdown:
    error: str
    frames: list[str]
    stage: str
    """schedule, build, or pass for one that works on the whole module."""
    pass_name: str | None
    suspects: list[Kernel] = field(default_factory=list)
    module: str = ""
    constants: dict[str, list[str]] = field(default_factory=dict)
    target: str | None = None
    pass_context: dict[str, Any] = field(default_factory=dict)
    makers: list[tuple[str, str]] = field(default_factory=list)
    """Ways to get the pass again: source to run first, and an expression."""


Sighting = Kernel | Breakdown
Doing = tuple[str, Callable[[], list[Kernel]]]
"""A stage, and a way to get its suspects should it fail."""


class Sightings:
    """One thread's memory of the module that it is compiling."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.callers: list[Pair] = []
        self.unscheduled: dict[str, list[Kernel]] = {}
        self.under_rules: list[Kernel] | None = None

    def pairs(self, module: Any, without: Container[str] = ()) -> list[Pair]:
        """Of the kernels: the VM's own shape arithmetic is none."""
        found = extract(module, "", fuse=False, without=without)
        self.notes += [
            f"no script for {each}" for each in found.omissions if each.failed
        ]
        return [pair for pair in found.pairs if "tirx.is_host_func" not in pair.kernel]

    def calls(self, module: Any) -> None:
        self.callers = self.pairs(module, without=set(self.unscheduled))

    def default_schedule(self, module: Any) -> list[Kernel]:
        pairs = self.pairs(module, set(self.unscheduled))
        return self._remember(
            [
                Kernel(pair, target_name(None), _pass_context(), "default-gpu")
                for pair in pairs
            ]
        )

    def rules(
        self, module: Any, func: Any, target: Any, rules: list[Any]
    ) -> list[Kernel]:
        """The kernels that `func` stands for. The first call of a pass reads its whole module."""
        import tvm

        module = module or tvm.IRModule({"main": func})
        if self.under_rules is None:
            settings = target_name(target), _pass_context(), *_rules_schedule(rules)
            self.under_rules = [Kernel(pair, *settings) for pair in self.pairs(module)]
        names = [
            str(var.name_hint)
            for var, each in module.functions_items()
            if each.same_as(func)
        ]
        return [kernel for kernel in self.under_rules if kernel.pair.prim_func in names]

    def scheduled(self, kernels: list[Kernel], schedules: Any) -> None:
        for kernel in kernels:
            if not schedules:
                kernel.schedule, kernel.stored = "none", None
            elif kernel.stored:  # unlike a user's rule, its steps need no other code
                kernel.stored = schedule_source(schedules[0])

    def end_of_rules(self) -> list[Kernel]:
        kernels, self.under_rules = self.under_rules or [], None
        fresh = [
            k
            for k in kernels
            if k.schedule != "none"
            and not (
                "tirx.is_scheduled" in k.pair.kernel
                and k.pair.prim_func in self.unscheduled
            )
        ]
        return self._remember(fresh)

    def _remember(self, kernels: list[Kernel]) -> list[Kernel]:
        for name in {kernel.pair.prim_func for kernel in kernels}:
            self.unscheduled[name] = [
                kernel for kernel in kernels if kernel.pair.prim_func == name
            ]
        return kernels

    def build(
        self, module: Any, target: Any
    ) -> tuple[list[Kernel], Callable[[], list[Kernel]]]:
        """The kernels, and a way to get those that had a schedule as they are now."""
        import tvm

        module = (
            module
            if isinstance(module, tvm.IRModule)
            else tvm.IRModule.from_expr(module)
        )
        current = tvm.target.Target.current(allow_none=True)
        label, context = target_name(target or current or "llvm"), _pass_context()
        names = {str(var.name_hint) for var in module.get_global_vars()}
        # A function of another module may have the same name, but it has had no schedule.
        scheduled = {
            name
            for name in names & set(self.unscheduled)
            if module[name].attrs.get("tirx.is_scheduled")
        }
        earlier = [
            kernel for name in sorted(scheduled) for kernel in self.unscheduled[name]
        ]
        callers = [*self.callers, *(kernel.pair for kernel in earlier)]
        self.callers, self.unscheduled = [], {}

        def as_built(without: set[str]) -> list[Kernel]:
            pairs = []
            for pair in self.pairs(module, without):
                own = [
                    c
                    for c in callers
                    if c.prim_func == pair.prim_func
                    and len(c.cases[0].args) == len(pair.cases[0].args)
                ]
                pairs += [replace(caller, kernel=pair.kernel) for caller in own] or [
                    pair
                ]
            return [Kernel(pair, label, context) for pair in pairs]

        kernels = [
            replace(kernel, target=label, pass_context=context) for kernel in earlier
        ]
        return kernels + as_built(scheduled), lambda: as_built(names - scheduled)

    def failure(
        self,
        cause: BaseException | str,
        passes: list[tuple[str, Any]],
        doing: Doing | None,
    ) -> Breakdown:
        import tvm

        error, frames = (
            (cause, [])
            if isinstance(cause, str)
            else (error_text(cause), frames_of(cause))
        )
        name, module = passes[-1] if passes else (None, None)
        if doing:
            return Breakdown(error, frames, doing[0], name, doing[1]())
        breakdown = Breakdown(error, frames, "pass", name, pass_context=_pass_context())
        if name and module is not None:
            breakdown.module, breakdown.constants = _without_weights(module)
            breakdown.makers = _makers(name, cause)
            if (target := tvm.target.Target.current(allow_none=True)) is not None:
                breakdown.target = target_name(target)
        return breakdown


def _pass_context() -> dict[str, Any]:
    import tvm

    context = tvm.transform.PassContext.current()
    config = {str(key): _plain(value) for key, value in context.config.items()}
    settings = {
        "opt_level": int(context.opt_level),
        "required_pass": list(map(str, context.required_pass)),
        "disabled_pass": list(map(str, context.disabled_pass)),
        "config": {
            key: value for key, value in sorted(config.items()) if value is not None
        },
    }
    return {key: value for key, value in settings.items() if value not in (2, [], {})}


def _plain(value: Any) -> Any:
    """A configuration value as a literal; None for what has no such form, such as a pass."""
    value = getattr(value, "value", value)
    if isinstance(value, bool | int | float | str):
        return json.loads(json.dumps(value))
    names = [
        name
        for name in dir(type(value))
        if isinstance(getattr(type(value), name), property) and name[0] != "_"
    ]
    fields = {name: getattr(value, name) for name in names if name != "id_"}
    return {
        name: v for name, v in fields.items() if isinstance(v, bool | int | float)
    } or None


def _rules_schedule(rules: list[Any]) -> tuple[str, str | None]:
    """A schedule's name, and its source unless it is built in."""
    if [type(rule) for rule in rules] == [
        type(dlight_rule(name)) for name in DLIGHT_RULES
    ]:
        return "dlight", None
    parts, made = [], []
    for rule in rules:
        kind = type(rule)
        accepted = inspect.signature(kind).parameters
        made.append(
            f"{kind.__name__}({', '.join(f'{k}={v!r}' for k, v in vars(rule).items() if k in accepted)})"
        )
        parts.append(f"from {kind.__module__} import {kind.__name__}\n")
        if not kind.__module__.startswith("tvm."):
            with contextlib.suppress(OSError, TypeError, ReprogenError):
                parts[-1] = definition_source(
                    Path(inspect.getfile(kind)).read_text("utf-8"), kind.__name__, ""
                )
    body = (
        "def schedule(sch):\n"
        f"    for rule in [{', '.join(made)}]:\n"
        '        if found := rule.apply(sch.mod["main"], tvm.target.Target.current(), False):\n'
        "            return found[0] if isinstance(found, list) else found\n"
    )
    return "captured", "".join(parts) + "\n\n" + body


def _without_weights(module: Any) -> tuple[str, dict[str, list[str]]]:
    """The module's text, and for its metadata expressions that keep only small constants."""
    import tvm

    text = module.script(show_meta=True, extra_config={"script.use_pep695": False})
    saved = re.search(
        r'^metadata = (tvm\.ir\.load_json\(""".*?"""\))\n',
        text,
        re.DOTALL | re.MULTILINE,
    )
    constants: dict[str, list[str]] = {}
    for key, items in eval(saved[1], {"tvm": tvm}).items() if saved else ():
        for item in items:
            tensor: Any = getattr(item, "data", None)
            tensor = getattr(item, "value", None) if tensor is None else tensor
            if not hasattr(tensor, "numpy"):
                made = f"tvm.ir.load_json({tvm.ir.save_json(item)!r})"
            elif (
                (array := tensor.numpy()).size > _SMALL_CONSTANT
                or "inf" in str(array)
                or "nan" in str(array)
            ):
                made = f"tvm.relax.const(np.ones({array.shape}, {str(array.dtype)!r}))"
            else:
                made = (
                    f"tvm.relax.const(np.array({array.tolist()}, {str(array.dtype)!r}))"
                )
            constants.setdefault(str(key), []).append(made)
    return (text.replace(saved[0], "") if saved else text).strip() + "\n", constants


def _makers(name: str, cause: BaseException | str) -> list[tuple[str, str]]:
    """A pass keeps only its name, so look for that: in the user's files, then in TVM."""
    import tvm

    short, makers = name.rpartition(".")[2], []
    stack = traceback.extract_stack() + (
        [] if isinstance(cause, str) else traceback.extract_tb(cause.__traceback__)
    )
    ours = tuple(
        str(Path(file).resolve().parent)
        for file in (str(tvm.__file__), Path(__file__).parent)
    )
    for file in dict.fromkeys(frame.filename for frame in reversed(stack)):
        with contextlib.suppress(OSError, ReprogenError, UnicodeDecodeError):
            if not str(Path(file).resolve()).startswith(ours):
                text = Path(file).read_text("utf-8")
                named = re.search(
                    rf"name=[\"']{re.escape(name)}[\"'].*\n(?:class|def) (\w+)", text
                )
                own = named[1] if named else short
                source = definition_source(text, own, file)
                makers.append((source, f"{own}()" if f"class {own}" in source else own))
    for home in (
        "relax.transform",
        "s_tir.transform",
        "tirx.transform",
        "relax.backend",
        "transform",
    ):
        if short.isidentifier() and hasattr(eval(f"tvm.{home}", {"tvm": tvm}), short):
            makers.append(("", f"tvm.{home}.{short}()"))
    return makers
