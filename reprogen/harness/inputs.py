"""Drawing the inputs of each round"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .lazy import np
from .samples import Sample
from .trial import Record, Trial, UsageError

Draw = Callable[[Any, int], Any]  # takes a seeded generator, and gives so many values
MOST_VALUES = 1_000_003  # a larger tensor repeats them; a prime, so that no row does


def uniform(low: float, high: float) -> Draw:
    return lambda rng, count: rng.uniform(low, high, count)


def integers(low: int, high: int, dtype: str) -> Draw:
    return lambda rng, count: rng.integers(low, high, count, dtype, endpoint=True)


def choice(values: Any, weights: Any = 1) -> Draw:
    return lambda rng, count: rng.choice(np.repeat(values, weights), count)


@dataclasses.dataclass
class Round:
    name: str
    rtol: Any  # one for all outputs, or a dict with one for each
    draws: Record  # for each input tensor a Draw, and for a scalar another value

    @property
    def is_further(self) -> bool:
        return self.name not in ("exact", "random")

    def rtol_of(self, output: str) -> Any:
        return self.rtol[output] if isinstance(self.rtol, dict) else self.rtol


@dataclasses.dataclass
class Inputs:
    sample: Sample
    round: Round
    values: Record  # of every argument, in order


def draw_rounds(
    trial: Trial, sample: Sample, rounds: Iterable[Round], repeats: int = 1
) -> Iterator[Inputs]:
    """The exact round, the random one as often as --rounds says, then the others."""
    trial.step(None, f"making inputs{sample.where}")
    exact, random, *further = rounds
    if trial.is_edited or trial.has_own_tolerance:  # they need their own rtol
        further = [each for each in further if each.name == "special"]
    chosen = [exact] + [random] * trial.options.rounds
    if sample.is_thorough:
        chosen += further * repeats
    sample.row["rounds"] = [each.name for each in chosen]
    for number, each in enumerate(chosen):
        yield draw(sample, each, trial.options.seed, number)
        trial.step(None, f"making inputs{sample.where}")


def draw(sample: Sample, round: Round, seed: int, number: int) -> Inputs:
    values = {}
    for index, argument in enumerate(sample.arguments):
        name, shape, dtype = argument.name, argument.shape, argument.dtype
        if argument.role == "out":
            values[name] = np.full(shape, blank(dtype, round), dtype)
        elif shape is None:
            values[name] = round.draws.get(name, argument.value)
        elif argument.value is not None:
            values[name] = argument.value
        else:
            rng = np.random.default_rng([seed, number, index])
            drawn = round.draws[name](rng, min(math.prod(shape), MOST_VALUES))
            values[name] = np.resize(drawn.astype(dtype), shape)
    if unknown := round.draws.keys() - values.keys():
        raise UsageError(f"the round {round.name} draws {unknown}: name an argument")
    return Inputs(sample, round, values)


def blank(dtype: str, round: Round) -> Any:
    """What an output holds beforehand, so that an element that isn't written shows."""
    if "float" in dtype:
        return np.nan
    pattern = np.iinfo(dtype).max // 3 if "int" in dtype else 0
    # An integer may rightly have one of the two values, but not in both rounds.
    return pattern + 1 if round.name == "exact" else pattern
