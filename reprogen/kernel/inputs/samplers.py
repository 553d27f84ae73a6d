"""Samplers: functions ``(dym_vars, sample_idx, sample_num) -> {variable: value}``."""

from __future__ import annotations

import numbers
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ...model.formulas import Sizes
from ...system.errors import ReprogenError, describe
from .sizes import propose

Sampler = Callable[[dict[str, str], int, int], Mapping[str, int]]


def ladder_sampler(names: dict[str, str], index: int, count: int) -> dict[str, int]:
    """The default sizes: 1, a prime, then realistic ones."""
    return propose(list(names), count)[index]


def random_sampler(seed: int = 0, low: int = 1, high: int = 2048) -> Sampler:
    """Uniform from `low` to `high`. A variable's values don't depend on which others exist."""
    return lambda names, index, _: {
        n: random.Random(f"{seed} {n} {index}").randint(low, high) for n in names
    }


def grid_sampler(low: int = 1, high: int = 2048) -> Sampler:
    """Powers of two from `low` to `high`: `sample_num` points spread over their grid."""
    powers = [2**power for power in range(high.bit_length()) if 2**power >= low]
    if not powers:
        raise ReprogenError(
            f"No power of two lies between {low} and {high}. Widen the range."
        )

    def sample(names: dict[str, str], index: int, count: int) -> dict[str, int]:
        side = 1
        while names and side ** len(names) < count and side < len(powers):
            side += 1
        values = [
            powers[round(step * (len(powers) - 1) / max(side - 1, 1))]
            for step in range(side)
        ]
        cell = round(index * (side ** len(names) - 1) / max(count - 1, 1))
        return {
            name: values[cell // side**place % side]
            for place, name in enumerate(sorted(names))
        }

    return sample


def list_sampler(samples: Sequence[Mapping[str, int]]) -> Sampler:
    """The given samples in order, starting again when they run out."""
    if not samples:
        raise ReprogenError("The list of samples is empty. Give at least one.")
    return lambda _, index, __: samples[index % len(samples)]


@dataclass(frozen=True)
class Sampling:
    """A sampler, and how often to ask it."""

    sampler: Sampler
    count: int

    def draw(self, variables: Mapping[str, str]) -> list[Sizes]:
        """The sampler sees the variables sorted, whatever order they came in."""
        if self.count < 1:
            raise ReprogenError(
                f"{self.count} samples were asked for. Ask for 1 or more."
            )
        return [self._sample(variables, index) for index in range(self.count)]

    def _sample(self, variables: Mapping[str, str], index: int) -> Sizes:
        try:
            values = dict(
                self.sampler(dict(sorted(variables.items())), index, self.count)
            )
        except Exception as error:
            raise ReprogenError(
                f"The sampler raised {describe(error)}. It must be a function "
                "(dym_vars, sample_idx, sample_num) -> dict."
            ) from error
        for name in variables:
            value = values.get(name)
            if not isinstance(value, numbers.Integral) or int(value) < 1:
                raise ReprogenError(
                    f"The sampler gave {name}={value!r}. Give each variable a whole number from 1 up."
                )
        return {name: int(values[name]) for name in variables}
