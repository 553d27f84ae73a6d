"""Which values of the dynamic variables keep a kernel inside its buffers."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from ...model.reproducer import Case
from ..arguments import bind_sizes
from ..ir.linear import Linear, extreme, index_and_extent, linear
from ..text.formulas import formula, tidy
from ..text.syntax import UNKNOWN, Function, expression, names_in, substitute
from .arithmetic import OPERATORS
from .flow import Flow


@dataclass
class Limits:
    formulas: list[str] = field(default_factory=list)
    overrun: str | None = None
    """A buffer that the kernel leaves whatever the variables are."""

    def require(self, slack: Linear) -> bool:
        """Note that `slack` must not be negative. False if it always is."""
        factors = slack.terms.values()
        at_one = slack.constant + sum(factors)
        simple = not any("(" in term for term in slack.terms)  # so each is at least 1
        if simple and at_one >= 0 and all(factor > 0 for factor in factors):
            return True
        if simple and at_one < 0 and all(factor < 0 for factor in factors):
            return False
        more = Linear(
            max(slack.constant, 0), {t: c for t, c in slack.terms.items() if c > 0}
        )
        self.add(f"{more - slack} <= {more}")
        return True

    def add(self, text: str) -> None:
        tidied = tidy(text)
        if (
            isinstance(tidied, str)
            and names_in(expression(tidied))
            and tidied not in self.formulas
        ):
            self.formulas.append(tidied)


def find_limits(function: Function, case: Case, flow: Flow) -> Limits:
    limits = Limits()
    _shape_limits(function, case, limits)
    for access in flow.accesses:
        used = set(names_in(access.index, access.extent))
        if any(used & set(names_in(guard)) for guard in access.guards):
            continue
        forms = index_and_extent(access.index, access.extent)
        if not forms or forms[0].loads:
            continue
        index, extent = forms
        low, high = extreme(index, flow, False), extreme(index, flow, True)
        for slack in filter(None, (low, high and extent - high - 1)):
            # Under T.where, only a plain relation between sizes is sure to be a limit.
            plain = slack.terms and all(term.isidentifier() for term in slack.terms)
            if access.context.predicated and not plain:
                continue
            if not limits.require(slack) and not access.context.predicated:
                limits.overrun = access.buffer
    for effect in flow.effects:
        if effect.context.guards:
            continue
        if effect.is_assertion:
            _assertion_limits(effect.value, limits)
        for node in ast.walk(effect.value):
            if isinstance(node, ast.BinOp) and isinstance(
                node.op, ast.FloorDiv | ast.Mod
            ):
                divisor = linear(node.right)
                if divisor and formula(node.right) and not _always_positive(divisor):
                    limits.add(f"{divisor} != 0")
    return limits


def _assertion_limits(test: ast.expr, limits: Limits) -> None:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        for part in test.values:
            _assertion_limits(part, limits)
    elif isinstance(test, ast.Compare):
        left, right = formula(test.left), formula(test.comparators[0])
        if left and right:
            limits.add(f"{left} {OPERATORS[type(test.ops[0])]} {right}")


def _always_positive(value: Linear) -> bool:
    """Given that every variable is at least 1."""
    return (
        all(
            factor > 0 and not set(term) & set("-/%")
            for term, factor in value.terms.items()
        )
        and value.constant + sum(value.terms.values()) > 0
    )


def _shape_limits(function: Function, case: Case, limits: Limits) -> None:
    """No size is zero, and sizes that the kernel's signature ties together agree."""
    bound = bind_sizes(function, case)
    for param, arg in zip(function.params, case.args, strict=True):
        for dim, passed in zip(param.shape or [], arg.shape or (), strict=False):
            given = linear(expression(passed))
            if given and not _always_positive(given):
                limits.add(f"{passed} >= 1")
            wanted = substitute(dim, lambda name: bound.get(name, UNKNOWN))
            expected = linear(wanted) if formula(wanted) else None
            if given and expected and (given - expected) != Linear():
                limits.add(f"{passed} == {expected}")
