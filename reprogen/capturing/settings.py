"""The PassContext and the dlight rules in use, in the form that a script holds."""

from __future__ import annotations

import inspect
import json
from pathlib import Path
from typing import Any

from ..engine.rules import DLIGHT_RULES, dlight_rule
from ..errors import ReprogenError
from ..script.supplied import definition_source


def pass_context() -> dict[str, Any]:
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


def rules_schedule(rules: list[Any]) -> tuple[str, str | None]:
    """A schedule's name, and its source unless it is built in."""
    if [type(rule) for rule in rules] == [dlight_rule(name) for name in DLIGHT_RULES]:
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
            try:
                text = Path(inspect.getfile(kind)).read_text("utf-8")
                parts[-1] = definition_source(text, kind.__name__, "")
            except (OSError, TypeError, ReprogenError):
                parts[-1] = f"# Its source could not be carried along.\n{parts[-1]}"
    body = (
        "def schedule(sch):\n"
        f"    for rule in [{', '.join(made)}]:\n"
        '        if found := rule.apply(sch.mod["main"], tvm.target.Target.current(), False):\n'
        "            return found[0] if isinstance(found, list) else found\n"
    )
    return "captured", "".join(parts) + "\n\n" + body
