"""Which of the user's arrays is which of a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ...frontend.extract.adapter import leaves, name_of
from ...frontend.sources.imports import Import
from ...model.graph import Array
from ...system.errors import ReprogenError


def keys_by_name(names: Sequence[str], keys: Collection[str]) -> dict[str, str]:
    """A key is the name itself, the name in another letter case, or arr_0 by position."""
    found = {}
    for number, name in enumerate(names):
        alike = [k for k in keys if k.casefold() == name.casefold() and k not in names]
        options = [name, f"arr_{number}", *(alike if len(alike) == 1 else ())]
        if key := next((each for each in options if each in keys), None):
            found[name] = key
    return found


def input_names(function: Any, imported: Import | None) -> list[str]:
    if imported:
        return imported.input_names()
    count = len(function.params) - len(function.attrs.get("params", []))
    return [name_of(each) for each in function.params[:count]]


def by_input(
    names: Sequence[str],
    imported: Import | None,
    given: Mapping[str, Array],
    label: str,
) -> dict[str, Array]:
    """Another array may be there too, unless it could be a missing input, misspelled."""
    keys = keys_by_name(names, given)
    weights = _unchanged_weights(imported, given, label)
    outputs = keys_by_name(imported.output_names(), given) if imported else {}
    known = {*keys.values(), *weights, *outputs.values()}
    if len(keys) < len(names) and (unknown := [k for k in given if k not in known]):
        raise ReprogenError(
            f"{label}: it has no input {unknown[0]}. "
            f"Name the arrays of --inputs as its inputs: {', '.join(names)}."
        )
    return {name: given[key] for name, key in keys.items()}


def by_output(
    function: Any, imported: Import | None, given: Mapping[str, Array], label: str
) -> dict[int, Array]:
    """By the model's names, or else in the order in which all of them were saved."""
    if not given:
        return {}
    names = imported.output_names() if imported else _numbered_outputs(function)
    keys = keys_by_name(names, given)
    inputs = {name.casefold() for name in input_names(function, imported)}
    rest = [k for k in given if k in keys.values() or k.casefold() not in inputs]
    if not keys and len(rest) == len(names):
        keys = dict(zip(names, rest, strict=True))
    # Another array may be a missing output, misspelled. And arr_0 alone may be any of them.
    is_doubtful = len(keys) < len(names) and (len(keys) < len(rest) or "arr_0" in rest)
    if (
        not keys
        or is_doubtful
        or not all(is_real_valued(given[k]) for k in keys.values())
    ):
        raise ReprogenError(
            f"{label}: --expected has {', '.join(given)}, which doesn't say what its "
            f"outputs should be. Give arrays of numbers with these names: {', '.join(names)}."
        )
    return {n: given[keys[name]] for n, name in enumerate(names) if name in keys}


def is_real_valued(array: Array) -> bool:
    return array.dtype.kind in "biuf" or "float" in array.dtype.name


def _numbered_outputs(function: Any) -> list[str]:
    returned = getattr(function, "ret_struct_info", None) or function.ret_ty
    return [f"arr_{number}" for number in range(len(leaves(returned)))]


def _unchanged_weights(
    imported: Import | None, given: Mapping[str, Array], label: str
) -> list[str]:
    """ONNX lets an input replace a stored weight. TVM would run with the stored one."""
    stored = getattr(imported.model, "initializer", ()) if imported else ()
    weights = [each for each in stored if each.name in given]
    for weight in weights:
        from onnx import numpy_helper

        if not np.array_equal(numpy_helper.to_array(weight), given[weight.name]):
            raise ReprogenError(
                f"{label}: --inputs has other values for its stored weight {weight.name}. "
                "Leave that array out, or save the model with those values."
            )
    return [each.name for each in weights]
