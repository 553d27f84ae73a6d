"""An Analysis as the constant ANALYSIS, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..model.analysis import Analysis, CaseAnalysis, Role, Round
from ..model.draws import Fixed, read_draw
from ..model.reproducer import Case
from .format1 import case_of_format_1

Literal = dict[str, Any]
_OF_KERNEL = ("version", "checksum", "entry", "promote", "extra_samples")
_OF_CASE = ("variables", "steps", "sums_in_half", "repeats", "thinned", "cpu_only")


def analysis_literal(analysis: Analysis) -> Literal:
    return _without_empty(
        version=analysis.version or None,
        checksum=analysis.checksum,
        entry=analysis.entry,
        limits=list(analysis.limits) or None,
        zero_ok=list(analysis.may_be_zero) or None,
        extra_samples=list(analysis.extra_samples) or None,
        no_reference=analysis.no_reference,
        writes_collide=analysis.writes_collide or None,
        no_numpy=analysis.no_numpy,
        sensitive=analysis.sensitive or None,
        branches=analysis.branches or None,
    ) | {"promote": analysis.promote, "cases": [_case(case) for case in analysis.cases]}


def _case(case: CaseAnalysis) -> Literal:
    return _without_empty(
        variables=list(case.variables),
        fill={fill.name: (fill.role.value, *fill.ends) for fill in case.fill},
        no_inputs=case.no_inputs,
        thinned=case.thinned and tuple(case.thinned),
        cpu_only=list(case.cpu_only) or None,
        repeats=case.repeats if case.repeats > 1 else None,
        steps=case.steps or None,
        sums_in_half=case.sums_in_half,
        cost={
            "work": case.work,
            "flops": case.flops,
            "bytes": case.bytes,
            "run": case.run_seconds,
            "check": case.check_seconds,
        },
        rounds={each.name: _round(each) for each in case.rounds},
    )


def _round(each: Round) -> tuple[object, Literal]:
    """One rtol stands for all outputs, if they have the same."""
    distinct = {*each.rtols.values()} or {0.0}
    draws = {
        name: draw.value if isinstance(draw, Fixed) else str(draw)
        for name, draw in each.draws.items()
    }
    return distinct.pop() if len(distinct) == 1 else each.rtols, draws


def _without_empty(**entries: object) -> Literal:
    return {key: value for key, value in entries.items() if value is not None}


def analysis_fields(literal: Literal, calls: Sequence[Case]) -> Literal:
    """As the fields of an Analysis. `calls` are the script's INPUT_ARGS."""
    cases, added = [], {
        "may_be_zero": literal.get("zero_ok", ()),
        "limits": literal.get("limits", ()),
    }
    for number, case in enumerate(literal["cases"]):
        if "rounds" not in case:
            case, added["sensitive"] = case_of_format_1(case, calls[number]), True
        fills, cost = case["fill"].items(), case["cost"]
        fill = [{"name": n, "role": role, "ends": ends} for n, (role, *ends) in fills]
        outputs = [name for name, (role, *_) in fills if Role(role).is_written]
        rounds = [
            {
                "name": name,
                "rtols": (
                    rtol if isinstance(rtol, dict) else dict.fromkeys(outputs, rtol)
                ),
                "draws": {
                    argument: read_draw(each) for argument, each in draws.items()
                },
            }
            for name, (rtol, draws) in case["rounds"].items()
        ]
        seconds = {"run_seconds": cost["run"], "check_seconds": cost["check"]}
        cases.append(case | cost | seconds | {"fill": fill, "rounds": rounds})
    return literal | added | {"cases": cases}


def laid_out(literal: Literal) -> str:
    """One entry or round to a line, where black would give each number its own."""
    lines = ["{", *_entries(literal, _OF_KERNEL, "cases", 1), '    "cases": [{']
    for case in literal["cases"]:
        lines += [*_entries(case, _OF_CASE, "rounds", 2), '        "rounds": {']
        lines += [*_entries(case["rounds"], (), "", 3), "    }}, {"]
    return "\n".join([*lines[:-1], "}}]}"])


def _entries(
    literal: Literal, short: Sequence[str], last: str, depth: int
) -> list[str]:
    """The `short` ones share the first line. `last` is left to the caller."""
    together = {key: literal[key] for key in short if key in literal}
    others = [{k: v} for k, v in literal.items() if k not in (*short, last)]
    return [f"{'    ' * depth}{_text(e)[1:-1]}," for e in [together, *others] if e]


def _text(value: object) -> str:
    """As repr, with double quotes."""
    if isinstance(value, str):
        plain = value.isprintable() and not set(value) & set('"\\')
        return f'"{value}"' if plain else repr(value)
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_text(k)}: {_text(v)}' for k, v in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(_text, value))}{',' * (len(value) == 1)})"
    return repr(value)
