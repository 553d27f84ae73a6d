"""The weights: how often the program that was captured made each call"""

from __future__ import annotations

from ..samples import Sizes
from ..trial import Record


def weigh_by_real_calls(
    result: Record, calls: list[Record], known: list[Sizes]
) -> None:
    rows = result["measurements"]
    for row in rows:
        if not any(row["variables"].items() <= sizes.items() for sizes in known):
            return  # a size from --var, of which the program's run says nothing
    result["real_weights"] = True
    for row in rows:
        row["weight"] = sum(
            each["calls"]
            for each in calls
            if (each["case"], each["sizes"]) == (row["case"], row["variables"])
        )
