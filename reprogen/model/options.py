"""How a kernel is run: a script's flags, as values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields

from .target import Target


@dataclass(frozen=True)
class RunOptions:
    target: Target | None = None
    variables: Mapping[str, Sequence[int]] = field(default_factory=dict)
    schedules: tuple[str, ...] = ()
    build_only: bool = False
    no_check: bool = False
    check_only: bool = False
    special_values: bool = False
    seed: int = 0
    rounds: int = 1
    rtol: float | None = None
    atol: float | None = None
    cold: bool = False
    max_time: float = 1
    cpu_budget: float = 20
    timeout: float = 300

    def as_flags(self) -> list[str]:
        """The command line that gives a script of any format these options."""
        flags = [f"--schedule={name}" for name in self.schedules]
        for name, sizes in self.variables.items():
            flags.append(f"--var={name}={','.join(map(str, sizes))}")
        for option in fields(self):
            value, flag = getattr(self, option.name), option.name.replace("_", "-")
            if option.name in ("schedules", "variables") or value == option.default:
                continue
            flags.append(f"--{flag}" if value is True else f"--{flag}={value}")
        return flags
