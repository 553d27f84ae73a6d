"""What a kernel is built for."""

from __future__ import annotations

import json

from .text_enum import TextEnum


class TargetKind(TextEnum):
    CUDA = "cuda"
    LLVM = "llvm"


class Target(str):
    """A target as TVM takes it: a tag, the name of a kind, or JSON."""

    @property
    def kind(self) -> TargetKind:
        """Told without TVM. What is no target at all is refused when it is built for."""
        name = str(self)
        if name.lstrip().startswith("{"):
            try:
                settings = json.loads(name)
                name = str(settings.get("kind") or settings.get("tag"))
            except ValueError:
                return TargetKind.LLVM
        is_cuda = name == "cuda" or name.startswith("nvidia/")
        return TargetKind.CUDA if is_cuda else TargetKind.LLVM

    @property
    def is_cpu(self) -> bool:
        return self.kind is TargetKind.LLVM


NATIVE = Target("native")
"""llvm, for the CPU of whichever machine builds it."""
DEFAULT_TARGET = Target("nvidia/geforce-rtx-3070")
