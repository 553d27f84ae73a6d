"""A Relax function's symbolic sizes, as Python formulas."""

from __future__ import annotations

from typing import Any

from ...kernel.ir.formulas import formula, read_formula, tidy
from ...kernel.text.syntax import expression, identifier, names_in
from ...model.formulas import Dim
from .adapter import dims_of, dtype_of, kind, leaves, name_of, type_of

_FORMS = {
    "Add": "({} + {})",
    "Sub": "({} - {})",
    "Mul": "({} * {})",
    "FloorDiv": "({} // {})",
    "Div": "({} // {})",
    "FloorMod": "({} % {})",
    "Mod": "({} % {})",
    "Min": "min({}, {})",
    "Max": "max({}, {})",
    "LT": "({} < {})",
    "LE": "({} <= {})",
    "GT": "({} > {})",
    "GE": "({} >= {})",
    "EQ": "({} == {})",
    "NE": "({} != {})",
    "And": "({} and {})",
    "Or": "({} or {})",
}
_VARIABLES = ("Var", "SizeVar", "DataflowVar")


class Sizes:
    def __init__(self) -> None:
        self.dtypes: dict[str, str] = {}
        self.original_names: dict[str, str] = {}
        self._known: dict[int, tuple[Any, str]] = {}

    def dim(self, expr: Any) -> Dim | None:
        """None if `expr` is nothing that a formula can say."""
        try:
            return tidy(self._formula(expr))
        except NotImplementedError:
            return None

    def named(self, text: str) -> Dim:
        """A size that the user wrote as text, such as ``"n * 2"``."""
        if formula(read_formula(text)) is None:
            raise ValueError(f"the size {text!r} is not plain arithmetic")
        for name in names_in(expression(text)):
            self.dtypes.setdefault(name, "int64")
        return tidy(text)

    def declare(self, ty: Any) -> None:
        for leaf in leaves(ty):
            for dim in dims_of(leaf) or []:
                self.dim(dim)

    def equate(self, var: Any, expr: Any) -> None:
        """Note that `var`, if it is a new variable, is only a name for `expr`."""
        if kind(var) in _VARIABLES and var.__chandle__() not in self._known:
            if (value := self.dim(expr)) is not None:
                self._known[var.__chandle__()] = var, f"({value})"

    def _formula(self, expr: Any) -> str:
        name = kind(expr)
        if isinstance(expr, int) or name == "IntImm":
            return f"({int(expr)})"
        if name in _VARIABLES and "int" in dtype_of(expr):
            return self._variable(expr)
        if name in ("Cast", "PrimValue"):
            return self._formula(expr.value)
        if name in _FORMS:
            return _FORMS[name].format(self._formula(expr.a), self._formula(expr.b))
        if name == "Select":
            parts = expr.true_value, expr.condition, expr.false_value
        elif name == "Call" and str(getattr(expr.op, "name", "")).endswith(
            "if_then_else"
        ):
            parts = expr.args[1], expr.args[0], expr.args[2]
        else:
            raise NotImplementedError(name)
        return "({} if {} else {})".format(*map(self._formula, parts))

    def _variable(self, var: Any) -> str:
        value = getattr(type_of(var), "value", None)  # of R.Prim(value=n)
        if value is not None:
            return self._formula(value)
        if var.__chandle__() not in self._known:
            name = identifier(name_of(var))
            while name in self.dtypes:
                name += "_"
            self.dtypes[name], self.original_names[name] = dtype_of(var), name_of(var)
            self._known[var.__chandle__()] = var, name
        return self._known[var.__chandle__()][1]
