"""Targets as a script names them."""

from __future__ import annotations

import json
from typing import Any

from ...engine.rules import make_target
from ...model.target import DEFAULT_TARGET, Target
from ...system.errors import ReprogenError
from .install import require_tvm


class ForeignTargetError(ReprogenError):
    def __init__(self, target: str, kind: str) -> None:
        super().__init__(target, kind)
        self.kind = kind

    def __str__(self) -> str:
        cause = f"The target {self.args[0]} is of kind {self.kind}"
        return f"{cause}. Choose a cuda, llvm or c target."


def target_name(target: Any, may_be_any_gpu: bool = False) -> Target:
    """From a tag, JSON, a dict, TVM's Target, or None for the current or default one."""
    require_tvm()
    import tvm

    if target is None:
        target = tvm.target.Target.current(allow_none=True)
    if target is None:
        return DEFAULT_TARGET
    if isinstance(target, tvm.target.Target):
        target = _tag_of(target) or json.loads(str(target))
    if not isinstance(target, str):
        target = json.dumps(target, sort_keys=True, default=str)
    made = make_target(target)
    kind = made.kind.name
    if Target(target).kind != kind:  # a tag, which doesn't say its kind
        target = json.dumps(json.loads(str(made)), sort_keys=True)
    name = Target(target)
    if name.kind != kind or (name.is_only_built_for and not may_be_any_gpu):
        raise ForeignTargetError(target, kind)
    return name


def _tag_of(target: Any) -> str | None:
    """A Target doesn't keep its tag, and many cards have the same attributes."""
    import tvm

    if target.kind.name != "cuda":
        return None
    tags = [
        tag for tag in map(str, tvm.target.list_tags()) if tag.startswith("nvidia/")
    ]
    same = [tag for tag in tags if str(tvm.target.Target(tag)) == str(target)]
    if DEFAULT_TARGET in same:
        return DEFAULT_TARGET
    return same[0] if len(same) == 1 else None
