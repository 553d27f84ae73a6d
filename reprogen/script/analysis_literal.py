"""An Analysis as the constant ANALYSIS, and back."""

from __future__ import annotations

from typing import Any

from ..analysis.rounds import exact_draw
from ..model.analysis import EXACT, RANDOM, Analysis, CaseAnalysis, Draw

Literal = dict[str, Any]


def analysis_literal(analysis: Analysis) -> Literal:
    return _without_empty(
        version=analysis.version or None,
        checksum=analysis.checksum,
        entry=analysis.entry,
        limits=list(analysis.limits),
        zero_ok=list(analysis.may_be_zero) or None,
        extra_samples=list(analysis.extra_samples) or None,
        no_reference=analysis.no_reference,
        no_numpy=analysis.no_numpy,
        branches=analysis.branches or None,
        needs=list(analysis.needs) or None,
    ) | {"promote": analysis.promote, "cases": [_case(case) for case in analysis.cases]}


def _case(case: CaseAnalysis) -> Literal:
    return _without_empty(
        variables=list(case.variables),
        fill={fill.name: (fill.role.value, *fill.ends) for fill in case.fill},
        no_inputs=case.no_inputs,
        thinned=case.thinned and tuple(case.thinned),
        cpu_only=list(case.cpu_only) or None,
        steps=case.steps or None,
        cost=_without_empty(
            work=case.work, flops=case.flops, bytes=case.bytes, numpy=case.numpy_seconds
        ),
        rounds={
            each.name: (each.rtol, {d.argument: _source(d) for d in each.draws})
            for each in case.rounds
        },
    )


def _source(draw: Draw) -> Any:
    if draw.ends:
        return draw.ends
    weights = dict(draw.choices)
    return list(weights) if set(weights.values()) == {1} else weights


def _without_empty(**entries: object) -> Literal:
    return {key: value for key, value in entries.items() if value is not None}


def analysis_fields(literal: Literal, dtypes: list[list[str]]) -> Literal:
    """As the fields of an Analysis. `dtypes` are those of each case's arguments."""
    cases = []
    for number, case in enumerate(literal["cases"]):
        if "rounds" not in case:
            case = _with_rounds(case, dtypes[number])
        fills, cost = case["fill"].items(), case["cost"]
        fill = [{"name": n, "role": role, "ends": ends} for n, (role, *ends) in fills]
        rounds = [
            {
                "name": name,
                "rtol": rtol,
                "draws": [_draw(*each) for each in draws.items()],
            }
            for name, (rtol, draws) in case["rounds"].items()
        ]
        seconds = {"numpy_seconds": cost.get("numpy")}
        cases.append(case | cost | seconds | {"fill": fill, "rounds": rounds})
    return literal | {"cases": cases, "may_be_zero": literal.get("zero_ok", ())}


def _draw(argument: str, source: Any) -> Literal:
    if isinstance(source, tuple):
        return {"argument": argument, "ends": source}
    weights = source if isinstance(source, dict) else dict.fromkeys(source, 1)
    return {"argument": argument, "choices": list(weights.items())}


def _with_rounds(case: Literal, dtypes: list[str]) -> Literal:
    """Format 1 has the exact and the random round alone, and works out their values."""
    thinned, filler, kept = case.get("sparse", (None, 0, 0))
    exact = {}
    for (name, (_, *ends)), dtype in zip(case["fill"].items(), dtypes, strict=False):
        if ends and "float" in dtype:
            thinning = (filler, kept, case["terms"]) if name == thinned else None
            exact[name] = _source(exact_draw(name, (ends[0], ends[1]), thinning))
    return case | {
        "rounds": {EXACT: (case["exact_rtol"], exact), RANDOM: (case["rtol"], {})},
        "thinned": thinned and (thinned, case["terms"]),
        "cost": {key: case[key] for key in ("work", "flops", "bytes")},
    }


def laid_out(literal: Literal) -> str:
    """One entry and one round to a line, where black would give each number its own."""
    lines = ["{"]
    for key, value in literal.items():
        if key != "cases":
            lines.append(f"    {_text(key)}: {_text(value)},")
    lines.append('    "cases": [{')
    for case in literal["cases"]:
        for key, value in case.items():
            if key != "rounds":
                lines.append(f"        {_text(key)}: {_text(value)},")
        lines.append('        "rounds": {')
        for name, value in case["rounds"].items():
            lines.append(f"            {_text(name)}: {_text(value)},")
        lines += ["        },", "    }, {"]
    return "\n".join([*lines[:-1], "    }],", "}"])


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
