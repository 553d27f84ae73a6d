"""How often the program that was captured made each call: the weights"""

from __future__ import annotations

from .trial import AFTER_RUN, Record


def weigh_by_real_calls(script: Record, result: Record) -> None:
    if "CALLS" not in script:
        return
    rows = result["measurements"]
    known = [*script["SAMPLES"], *script["ANALYSIS"].get("extra_samples", [])]
    for row in rows:
        if not any(row["variables"].items() <= sizes.items() for sizes in known):
            return  # a size from --var, of which the program's run says nothing
    result["real_weights"] = True
    for row in rows:
        row["weight"] = sum(
            each["calls"]
            for each in script["CALLS"]
            if (each["case"], each["sizes"]) == (row["case"], row["variables"])
        )


AFTER_RUN.append(weigh_by_real_calls)
