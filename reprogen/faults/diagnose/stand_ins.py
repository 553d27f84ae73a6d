"""Seeded arrays that take the place of somebody's private ones.

A stand-in has the shape and type of its array, and keeps a few facts of it, so that a
fault is likely to show again and an index stays valid: which signs occur, whether there
are zeros, NaNs or infinities, whether integers repeat, and in later attempts the size to a
power of two. None of that depends on the order of the elements. Only the last attempts
look at places: where a NaN or an infinity is, and whether integers are sorted.
"""

from __future__ import annotations

import ast
import hashlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import ml_dtypes
import numpy as np

from ...model.graph import MOST_AXES, Array, is_ones

# With so few elements, whether a fault shows is luck, and another try costs little.
_FEW_ELEMENTS, _MORE_SEEDS = 256, (1, 2)
_MANY_ELEMENTS = 1 << 22  # those of a whole model, on which each try takes seconds
_LONGEST_TABLE = 1 << 20  # a longer array of integers is taken for weights, not indices


class Size(Enum):
    SMALL = auto()
    """As in a freshly initialised network. It says nothing of the real size."""
    HALVES = auto()
    """A few multiples of one half, so that there are ties to break and to round."""
    SIXTEENTHS = auto()
    """Likewise, for values that are scaled up before they are rounded."""
    TYPICAL = auto()
    LARGEST = auto()


class Specials(Enum):
    """What becomes of an array's zeros, NaNs and infinities."""

    LEFT_OUT = auto()
    SCATTERED = auto()
    IN_PLACE = auto()
    """Not the zeros: where those are can tell much, as of a sparse matrix or a mask."""


@dataclass(frozen=True)
class Recipe:
    size: Size
    specials: Specials
    seed: int = 0


LIKE_A_TABLE = Recipe(Size.TYPICAL, Specials.IN_PLACE)
"""The likeliest to be valid where integers are offsets or indices."""


class StandIns:
    """Equal arrays get the same stand-in, and all others one of their own."""

    def __init__(self, recipe: Recipe, public: Iterable[Array] = ()) -> None:
        """The `public` arrays give shapes or axes, and stay as they are."""
        self.recipe = recipe
        self._made = {_identity(array): array for array in public}

    def of(self, value: Any) -> Any:
        """Scalars and shapes stay. A list is a Relax tuple, or a call's arguments."""
        if isinstance(value, list):
            return [self.of(each) for each in value]
        if not isinstance(value, np.ndarray) or not _may_be_private(value):
            return value
        if (key := _identity(value)) not in self._made:
            generator = np.random.default_rng([self.recipe.seed, len(self._made)])
            self._made[key] = _stand_in(value, self.recipe, generator)
        return self._made[key]

    def knows(self, array: Array) -> bool:
        """Whether `of` has nothing new to make up for it."""
        return not _may_be_private(array) or _identity(array) in self._made

    def identity(self) -> object:
        return tuple(map(_identity, self._made.values()))


def attempts(values: list[Any], public: Iterable[Array] = ()) -> Iterator[StandIns]:
    """Each differs from those before it. Those that tell the least come first."""
    public, seen = list(public), set()
    seeds = (0, *_MORE_SEEDS) if _elements(values) <= _FEW_ELEMENTS else (0,)
    is_large = _elements(values) > _MANY_ELEMENTS
    sizes = [Size.SMALL, Size.TYPICAL, Size.LARGEST] if is_large else list(Size)
    recipes = [
        Recipe(size, specials, seed)
        for seed in seeds
        for size in sizes
        for specials in (Specials.SCATTERED, Specials.LEFT_OUT)
    ]
    for recipe in [*recipes, LIKE_A_TABLE, Recipe(Size.LARGEST, Specials.IN_PLACE)]:
        stand_ins = StandIns(recipe, public)
        stand_ins.of(values)
        if (key := stand_ins.identity()) not in seen:
            seen.add(key)
            yield stand_ins


def holds_a_table(source: str | None) -> bool:
    """Whether a literal in it has more numbers than a range, a shape or a list of axes."""
    for node in ast.walk(ast.parse(source or "")):
        if isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict):
            kinds = [
                type(n.value) for n in ast.walk(node) if isinstance(n, ast.Constant)
            ]
            is_long = kinds.count(int) > MOST_AXES and not _has_shapes_by_name(node)
            if kinds.count(float) > 2 or is_long:
                return True
    return False


def _has_shapes_by_name(node: ast.AST) -> bool:
    """Each of its lists is looked at by itself."""
    return isinstance(node, ast.Dict) and not any(
        isinstance(each, ast.Constant) for each in node.values
    )


def _may_be_private(array: Array) -> bool:
    return bool(array.ndim and array.size and not is_ones(array))


def _elements(value: Any) -> int:
    if isinstance(value, list):
        return sum(map(_elements, value))
    return int(getattr(value, "size", 0))


def _identity(array: Array) -> object:
    return array.dtype.name, array.shape, hashlib.sha256(array.tobytes()).digest()


def _stand_in(real: Array, recipe: Recipe, generator: np.random.Generator) -> Array:
    if "float" in real.dtype.name:
        made = _floats(real, recipe, generator)
    elif "int" in real.dtype.name:
        made = _integers(real, recipe, generator)
    elif real.dtype.name == "bool" and (real.all() or not real.any()):
        made = real
    else:
        made = generator.integers(0, 2, real.shape)
    return made.astype(real.dtype)


def _floats(real: Array, recipe: Recipe, generator: np.random.Generator) -> Array:
    real = real.astype("float64") if real.itemsize < 2 else real
    ordinary = real[np.isfinite(real) & (real != 0)]
    if recipe.size is Size.HALVES:
        made = generator.integers(1, 6, real.shape) / 2
    elif recipe.size is Size.SIXTEENTHS:
        made = generator.integers(1, 17, real.shape) / 16
    else:
        made = generator.uniform(0.125, 1, real.shape) * _top(real, ordinary, recipe)
    if ordinary.size and (ordinary < 0).all():
        made = -made
    elif (ordinary < 0).any():
        made *= generator.choice([-1, 1], real.shape)
    if recipe.specials is Specials.LEFT_OUT:
        return made
    specials = [each for each in (0, np.inf, -np.inf) if (real == each).any()]
    specials += [np.nan] if np.isnan(real).any() else []
    if recipe.specials is Specials.SCATTERED:
        return _scattered(made, specials, generator)
    made = _scattered(made, [each for each in specials if each == 0], generator)
    return np.where(np.isfinite(real), made, real)


def _top(real: Array, ordinary: Array, recipe: Recipe) -> float:
    """The largest magnitude to draw."""
    if recipe.size is Size.SMALL or not ordinary.size:
        return 1 / math.sqrt(math.prod(real.shape[1:]))
    sizes = np.abs(ordinary.astype("float64"))
    size = np.median(sizes) if recipe.size is Size.TYPICAL else sizes.max()
    return min(
        2.0 ** math.frexp(size / 2)[1] * 2, float(ml_dtypes.finfo(real.dtype).max)
    )


def _integers(real: Array, recipe: Recipe, generator: np.random.Generator) -> Array:
    """They lie between the real ends, or else towards 0: so a valid index stays one."""
    least, most = int(real.min()), int(real.max())
    reach = {Size.SMALL: 8, Size.HALVES: 2, Size.SIXTEENTHS: 2}.get(
        recipe.size, 1 << 62
    )
    low = -min(_power_below(-least), reach) if least < 0 else min(least, 1)
    high = min(_power_below(most), reach) if most > 0 else max(most, -1)
    if recipe.size is Size.LARGEST and most > ml_dtypes.iinfo(real.dtype).max // 2:
        high = min(int(ml_dtypes.iinfo(real.dtype).max), 1 << 62)  # packed bits
    if 1 < real.size <= _LONGEST_TABLE and np.unique(real).size == real.size:
        room = min(max(high - low + 1, real.size), 1 << 62)
        made = low + generator.choice(room, real.shape, replace=False)
    else:
        made = generator.integers(low, high, real.shape, endpoint=True)
        if real.all():  # it may be a divisor
            made = np.where(made == 0, high, made)
    if recipe.specials is not Specials.LEFT_OUT and not real.all() and made.all():
        made.flat[generator.integers(made.size)] = 0
    is_sorted = bool((real.ravel()[1:] >= real.ravel()[:-1]).all())
    if recipe.specials is Specials.IN_PLACE and is_sorted:
        return np.sort(made, axis=None).reshape(real.shape)
    return made


def _power_below(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _scattered(
    made: Array, specials: list[float], generator: np.random.Generator
) -> Array:
    """In a quarter of the places, and each at least once if there is room."""
    if specials:
        count = min(max(made.size // 4, len(specials)), made.size)
        places = generator.choice(made.size, count, replace=False)
        made.flat[places] = np.resize(specials, count)
    return made
