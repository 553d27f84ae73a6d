"""The PassContext and the dlight rules in use, in the form that a script holds."""

from __future__ import annotations

import inspect
import json
from pathlib import Path
from typing import Any

from ...engine.rules import DLIGHT_RULES
from ...harness.building import dlight_rule
from ...script.supplied import definition_source
from ...system.errors import ReprogenError

# Of opt_level, of the lists of passes, and of config.
_DEFAULTS: tuple[object, ...] = (2, [], {})


def pass_context() -> dict[str, Any]:
    """The current one's settings, without those that are at their defaults."""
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
    return {key: value for key, value in settings.items() if value not in _DEFAULTS}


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
    made = [_construction(rule) for rule in rules]
    parts = [_definition(type(rule)) for rule in rules]
    body = (
        "def schedule(sch):\n"
        f"    for rule in [{', '.join(made)}]:\n"
        '        if found := rule.apply(sch.mod["main"], tvm.target.Target.current(), False):\n'
        "            return found[0] if isinstance(found, list) else found\n"
    )
    return "captured", "".join(parts) + "\n\n" + body


def _construction(rule: Any) -> str:
    """An expression that makes the rule again, from its attributes."""
    accepted = inspect.signature(type(rule)).parameters
    arguments = (f"{k}={v!r}" for k, v in vars(rule).items() if k in accepted)
    return f"{type(rule).__name__}({', '.join(arguments)})"


def _definition(rule_class: type) -> str:
    """An import of one of TVM's rules, or the source of a user's."""
    name, module = rule_class.__name__, rule_class.__module__
    imported = f"from {module} import {name}\n"
    if module.startswith("tvm."):
        return imported
    try:
        text = Path(inspect.getfile(rule_class)).read_text("utf-8")
        return definition_source(text, name, "")
    except (OSError, TypeError, ReprogenError):
        return f"# Its source could not be carried along.\n{imported}"
