"""The user's arrays fitted to a function's parameters, with seeded ones for the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...frontend.extract.adapter import type_of
from ...frontend.sources.imports import Import
from ...model.graph import Array, Input
from ...system.errors import ReprogenError
from ..frameworks.parameters import Form, InputMaker, ModelInput, relax_parameter
from .names import by_input, input_names, is_real_valued


def inputs_for(
    function: Any, imported: Import | None, given: Mapping[str, Array], label: str
) -> tuple[list[Input], bool]:
    """The arguments of a Relax function, and whether any of them is made up."""
    weights = list(function.attrs.get("params", []))
    named = zip(input_names(function, imported), function.params, strict=False)
    parameters = [relax_parameter(name, type_of(var), function) for name, var in named]
    inputs, has_made_up = fitted_inputs(parameters, imported, given, label)
    for parameter, value in zip(parameters, inputs, strict=True):
        if value is None:
            raise ReprogenError(
                f"{label}: its input {parameter.name} can't be made up. Give it with --inputs."
            )
    return [*inputs, *weights], has_made_up


def fitted_inputs(
    parameters: Sequence[ModelInput],
    imported: Import | None,
    given: Mapping[str, Array],
    label: str,
) -> tuple[list[Input | None], bool]:
    """With None for one that can't be made up, and whether any was not given."""
    arrays = by_input([each.name for each in parameters], imported, given, label)
    maker = _Maker(label)
    fitted = {
        p.name: maker.fitted(p, arrays[p.name]) for p in parameters if p.name in arrays
    }
    inputs = [
        fitted[p.name] if p.name in fitted else maker.seeded(p) for p in parameters
    ]
    return inputs, len(fitted) < len(parameters)


class _Maker(InputMaker):
    def __init__(self, label: str) -> None:
        super().__init__()
        self.label = label

    def fitted(self, parameter: ModelInput, array: Array) -> Input:
        if parameter.form is Form.SHAPE:
            return tuple(array.tolist())
        if parameter.form is not Form.TENSOR:
            return array.item() if array.size == 1 and is_real_valued(array) else array
        name, wanted = parameter.name, parameter.dims or ()
        dtype = np.dtype(parameter.dtype or array.dtype)
        fits = parameter.dims is None or len(wanted) == array.ndim
        for text, size in zip(wanted, array.shape, strict=False):
            if text.isidentifier():
                fits &= self.sizes.setdefault(text, size) == size
            fits &= not text.isdigit() or int(text) == size
        if array.dtype.kind == "V" and array.itemsize == dtype.itemsize:
            array = array.view(dtype)  # as an .npz archive holds bfloat16
        if not fits or not is_real_valued(array):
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
