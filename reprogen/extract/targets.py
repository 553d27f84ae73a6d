"""Targets as a script names them."""

from __future__ import annotations

import json
from typing import Any

from ..errors import ReprogenError
from ..harness.machine import make_target
from ..harness.spec import UsageError
from ..model import DEFAULT_TARGET
from .install import require_tvm


def target_name(target: Any) -> str:
    """A tag or JSON, from those, a dict, a Target, or None for the current or default one."""
    require_tvm()
    import tvm

    target = tvm.target.Target.current(allow_none=True) if target is None else target
    if target is None:
        return DEFAULT_TARGET
    if isinstance(target, tvm.target.Target):
        tags = [
            DEFAULT_TARGET,
            *sorted(
                tag
                for tag in map(str, tvm.target.list_tags())
                if tag.startswith("nvidia/")
            ),
        ]
        same = target.kind.name == "cuda" and [
            t for t in tags if str(tvm.target.Target(t)) == str(target)
        ]
        # Many cards have the same attributes, and a Target doesn't keep its tag.
        target = (
            same[0]
            if same and (same[0] == DEFAULT_TARGET or len(same) == 1)
            else json.loads(str(target))
        )
    name = (
        target
        if isinstance(target, str)
        else json.dumps(target, sort_keys=True, default=str)
    )
    try:
        kind = make_target(name).kind.name
    except UsageError as error:
        raise ReprogenError(str(error)) from None
    if kind not in ("cuda", "llvm"):
        raise ReprogenError(
            f"The target {name} is of kind {kind}. Choose a cuda or llvm target."
        )
    return name
