"""Which values of the dynamic variables keep a kernel inside its buffers."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...model.reproducer import Case
from ..arguments import bind_sizes
from ..ir.expr import COMPARISONS, Expr, conjuncts, parts_of, substituted
from ..ir.formulas import formula, read_formula, tidy
from ..ir.linear import Linear, linear
from .bounds import extreme, index_and_extent
from .flow import Access, Flow


@dataclass
class Limits:
    formulas: list[str] = field(default_factory=list)
    overrun: str | None = None
    """A buffer that the kernel leaves whatever the variables are."""

    def require(self, slack: Linear) -> bool:
        """Note that `slack` must not be negative. False if it always is."""
        if _is_at_least(slack, 0):
            return True
        if _is_at_least(slack * -1, 1):
            return False
        more = Linear(
            max(slack.constant, 0), {t: c for t, c in slack.terms.items() if c > 0}
        )
        self.add(f"{more - slack} <= {more}")
        return True

    def add(self, text: str) -> None:
        tidied = tidy(text)
        if isinstance(tidied, str) and read_formula(tidied).variables:
            self.formulas.append(tidied)


def find_limits(flow: Flow, case: Case) -> Limits:
    limits = Limits()
    _shape_limits(flow, case, limits)
    for access in flow.accesses:
        _access_limits(flow, access, limits)
    for effect in (each for each in flow.effects if not each.context.guards):
        for test in conjuncts(effect.value) if effect.is_assertion else ():
            if test.op in COMPARISONS and (text := formula(test)):
                limits.add(text)
        for part in (each for each in effect.parts if each.op in ("//", "%")):
            divisor = linear(part.args[1])
            if divisor.is_formula and not _is_at_least(divisor, 1):
                limits.add(f"{divisor} != 0")
    return limits


def _access_limits(flow: Flow, access: Access, limits: Limits) -> None:
    if any(_may_protect(guard, access, flow) for guard in access.guards):
        return
    index, extent = index_and_extent(access)
    if not extent.is_formula:
        return
    low, high = extreme(index, flow, False), extreme(index, flow, True)
    for slack in filter(None, (low, high and extent - high - 1)):
        # Whoever rounds a grid up means any size. A limit that follows is a lost guard.
        if flow.kernel.on_threads and any(map(_rounds_up, parts_of(*slack.terms))):
            continue
        if not access.has_hidden_guard:
            limits.overrun = limits.overrun if limits.require(slack) else access.buffer
        elif slack.terms and all(term.op == "size" for term in slack.terms):
            limits.require(
                slack
            )  # only a plain relation of sizes is sure to be a limit


def _may_protect(guard: Expr, access: Access, flow: Flow) -> bool:
    """A test of other loops doesn't, even if it mentions the same size."""
    if loops := guard.variables & flow.ranges.keys():
        return bool(loops & access.index.variables)
    return bool(guard.variables & (access.index.variables | access.extent.variables))


def _rounds_up(part: Expr) -> bool:
    """As ``(n + 31) // 32``."""
    return part.op == "//" and part.args[1].equals(linear(part.args[0]).constant + 1)


def _is_at_least(value: Linear, least: int) -> bool:
    """Given that every variable is at least 1."""
    grows = value.has_plain_terms and all(each > 0 for each in value.terms.values())
    return grows and value.at_one >= least


def _shape_limits(flow: Flow, case: Case, limits: Limits) -> None:
    """No size is zero, and sizes that the kernel's signature ties together agree."""
    bound = bind_sizes(flow.kernel, case)
    for parameter, arg in zip(flow.kernel.parameters, case.args, strict=True):
        for dim, passed in zip(parameter.shape or (), arg.shape or (), strict=False):
            given = linear(read_formula(passed))
            if not _is_at_least(given, 1):
                limits.add(f"{passed} >= 1")
            expected = linear(substituted(dim, bound.get))
            if (
                dim.variables <= bound.keys()
                and expected.is_formula
                and expected != given
            ):
                limits.add(f"{passed} == {expected}")
