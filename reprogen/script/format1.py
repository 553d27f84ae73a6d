"""All that is needed to read a script of format 1, and nothing else."""

from __future__ import annotations

import hashlib
from typing import Any

from ..kernel.analysis.cost import check_seconds, run_seconds
from ..kernel.inputs import draws
from ..model.analysis import EXACT, RANDOM, Role
from ..model.reproducer import Case

Literal = dict[str, Any]


def case_of_format_1(case: Literal, call: Case) -> Literal:
    """Its harness worked out the exact and the random round, and their cost."""
    thinned, filler, kept = case.get("sparse", (None, 0, 0))
    exact, random, ends_kept = {}, {}, None
    for (name, (role, *ends)), arg in zip(
        case["fill"].items(), call.args, strict=False
    ):
        if ends:
            random[name] = str(draws.in_range(ends, arg.dtype, Role(role)))
        if ends and "float" in arg.dtype:
            thinning = (filler, kept, case["terms"]) if name == thinned else None
            exact[name] = str(draws.exact(ends[0], ends[1], thinning))
        if name == thinned:
            ends_kept = draws.thinning(name, arg.shape or (), case["terms"], ends[1])
    cost = {key: case[key] for key in ("work", "flops", "bytes")}
    cost["run"] = run_seconds(case["work"], (arg.dtype for arg in call.args))
    cost["check"] = check_seconds(case["work"], case["bytes"], None)
    rounds = {EXACT: (case["exact_rtol"], exact), RANDOM: (case["rtol"], random)}
    return case | {"rounds": rounds, "thinned": ends_kept, "cost": cost}


def is_of_format_1(text: str) -> bool:
    return "\nFORMAT = 1\n" in text


def fits_seal_of_format_1(body: str, without_licence: str, digest: str) -> bool:
    """Its digest is of the bytes, which black had formatted."""

    def fits(text: str) -> bool:
        return hashlib.sha256(text.encode()).hexdigest()[:16] == digest.strip()

    bare = without_licence.rstrip() + "\n"  # a formatter adds a line here
    if fits(body) or fits(f"{bare}\n"):
        return True
    if not is_of_format_1(bare):
        return False
    import black

    try:
        return fits(black.format_str(bare, mode=black.Mode()) + "\n")
    except ValueError:  # it is no Python
        return False
