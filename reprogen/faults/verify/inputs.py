"""The user's arrays fitted to a function's parameters, with seeded ones for the rest."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...frontend.extract.adapter import dims_of, kind, name_of, type_of
from ...frontend.sources.imports import Import
from ...model.formulas import Sizes, evaluate
from ...model.graph import Array, Input
from ...system.errors import ReprogenError
from .names import by_input, input_names, is_numeric

# Small, and a prime that no tile divides.
_DYNAMIC_SIZE = 7


def inputs_for(
    function: Any, imported: Import | None, given: Mapping[str, Array], label: str
) -> tuple[list[Input], bool]:
    """The arguments, and whether any of them is made up."""
    weights = [tensor.numpy() for tensor in function.attrs.get("params", [])]
    params = list(function.params)[: len(function.params) - len(weights)]
    names = input_names(function, imported)
    arrays = by_input(names, imported, given, label)
    maker = _Maker(function, label)
    typed = dict(zip(names, map(type_of, params), strict=True))
    fitted = {n: maker.fitted(n, typed[n], arrays[n]) for n in names if n in arrays}
    inputs = [fitted[n] if n in fitted else maker.seeded(n, typed[n]) for n in names]
    return [*inputs, *weights], len(fitted) < len(names)


class _Maker:
    def __init__(self, function: Any, label: str) -> None:
        self.label, self.generator = label, np.random.default_rng(0)
        self.sizes: Sizes = {}
        self.least, self.most = (
            {str(name): int(n) for name, n in function.attrs.get(key, {}).items()}
            for key in ("tir_var_lower_bound", "tir_var_upper_bound")
        )

    def fitted(self, name: str, ty: Any, array: Array) -> Input:
        if kind(ty) != "TensorType":
            return tuple(array.tolist()) if kind(ty) == "ShapeType" else array.item()
        is_typed = str(ty.dtype) not in ("None", "void", "")
        dims, dtype = dims_of(ty), np.dtype(str(ty.dtype)) if is_typed else array.dtype
        wanted = [_text(dim) for dim in dims or ()]
        fits = dims is None or len(dims) == array.ndim
        for text, size in zip(wanted, array.shape, strict=False):
            if text.isidentifier():
                fits &= self.sizes.setdefault(text, size) == size
            fits &= not text.isdigit() or int(text) == size
        if array.dtype.kind == "V" and array.itemsize == dtype.itemsize:
            array = array.view(dtype)  # as an .npz archive holds bfloat16
        if not fits or not is_numeric(array):
            raise ReprogenError(
                f"{self.label}: its input {name} is {dtype}[{', '.join(wanted)}], but "
                f"--inputs has {array.dtype}{list(array.shape)}. Make them match."
            )
        return self._converted(name, array, dtype)

    def _converted(self, name: str, array: Array, dtype: Any) -> Array:
        """A float may be rounded, but no value may turn into another."""
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        changed = converted != array
        if "float" in dtype.name:
            changed = np.isfinite(array) & ~np.isfinite(converted)
        if changed.any():
            raise ReprogenError(
                f"{self.label}: its input {name} is {dtype}, which can't hold the "
                f"{array[changed].flat[0]} in --inputs. Give values that it can."
            )
        return converted

    def seeded(self, name: str, ty: Any) -> Input:
        """An integer is 1, which suits an index, a mask and a divisor."""
        if kind(ty) == "TupleType":
            return [self.seeded(name, each) for each in ty.fields]
        if (dims := dims_of(ty)) is None:
            raise ReprogenError(
                f"{self.label}: its input {name} can't be made up. Give it with --inputs."
            )
        shape = tuple(map(self._size, dims))
        if kind(ty) == "ShapeType":
            return shape
        if "int" in (dtype := str(ty.dtype)):
            return np.ones(shape, dtype)
        values = np.asarray(self.generator.uniform(-1, 1, shape))
        return np.asarray(values > 0) if dtype == "bool" else values.astype(dtype)

    def _size(self, dim: Any) -> int:
        for name in filter(str.isidentifier, re.findall(r"\w+", _text(dim))):
            size = max(_DYNAMIC_SIZE, self.least.get(name, 1))
            self.sizes.setdefault(name, min(size, self.most.get(name, size)))
        return int(evaluate(_text(dim), self.sizes))


def _text(dim: Any) -> str:
    if kind(dim) in ("Var", "SizeVar"):
        return re.sub(r"\W", "_", name_of(dim))
    return re.sub(r"T\.int64\((-?\d+)\)", r"\1", str(getattr(dim, "value", dim)))
