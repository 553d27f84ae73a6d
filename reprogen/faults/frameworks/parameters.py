"""What a model takes, in TVM's terms or its framework's, and seeded inputs to suit."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from ...frontend.extract.adapter import dims_of, kind, name_of
from ...model.formulas import Sizes, evaluate
from ...model.graph import Input

# Small, and a prime that no tile divides.
DYNAMIC_SIZE = 7


class Form(Enum):
    TENSOR = auto()
    SHAPE = auto()
    TUPLE = auto()
    OTHER = auto()


@dataclass(frozen=True)
class ModelInput:
    name: str
    form: Form
    dtype: str | None = None
    dims: tuple[str, ...] | None = None
    """Each a number, a name, or a formula of names."""
    fields: tuple[ModelInput, ...] = ()
    least: Mapping[str, int] = field(default_factory=dict)
    most: Mapping[str, int] = field(default_factory=dict)
    """The bounds of those names, when a size is made up."""


def relax_parameter(name: str, ty: Any, function: Any) -> ModelInput:
    forms = {
        "TensorType": Form.TENSOR,
        "ShapeType": Form.SHAPE,
        "TupleType": Form.TUPLE,
    }
    form, dims = forms.get(kind(ty), Form.OTHER), dims_of(ty)
    dtype = str(ty.dtype) if form is Form.TENSOR else ""
    least, most = (
        {str(var): int(size) for var, size in function.attrs.get(key, {}).items()}
        for key in ("tir_var_lower_bound", "tir_var_upper_bound")
    )
    fields = ty.fields if form is Form.TUPLE else ()
    return ModelInput(
        name,
        form,
        None if dtype in ("None", "void", "") else dtype,
        None if dims is None else tuple(map(dim_text, dims)),
        tuple(relax_parameter(name, each, function) for each in fields),
        least,
        most,
    )


def dim_text(dim: Any) -> str:
    if kind(dim) in ("Var", "SizeVar"):
        return re.sub(r"\W", "_", name_of(dim))
    return re.sub(r"T\.int64\((-?\d+)\)", r"\1", str(getattr(dim, "value", dim)))


class InputMaker:
    def __init__(self, dynamic_size: int = DYNAMIC_SIZE) -> None:
        self.dynamic_size, self.generator = dynamic_size, np.random.default_rng(0)
        self.sizes: Sizes = {}
        """Each name has one size in all parameters."""

    def seeded(self, parameter: ModelInput) -> Input | None:
        """An integer is 1, which suits an index, a mask and a divisor."""
        if parameter.form is Form.TUPLE:
            fields = [self.seeded(each) for each in parameter.fields]
            return None if any(each is None for each in fields) else fields
        if parameter.dims is None:
            return None
        shape = tuple(self._size(dim, parameter) for dim in parameter.dims)
        if parameter.form is Form.SHAPE:
            return shape
        if not (dtype := parameter.dtype):
            return None
        if "int" in dtype:
            return np.ones(shape, dtype)
        values = np.asarray(self.generator.uniform(-1, 1, shape))
        return np.asarray(values > 0) if dtype == "bool" else values.astype(dtype)

    def _size(self, dim: str, parameter: ModelInput) -> int:
        for name in filter(str.isidentifier, re.findall(r"\w+", dim)):
            size = max(self.dynamic_size, parameter.least.get(name, 1))
            self.sizes.setdefault(name, min(size, parameter.most.get(name, size)))
        return int(evaluate(dim, self.sizes))
