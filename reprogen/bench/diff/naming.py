"""A script's parts with its variables numbered, so that renaming one changes nothing."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from typing import Any

from ...model.reproducer import Script


def numbered(script: Script, value: Any) -> Any:
    """`value` with each variable as $0, $1 and so on, by first appearance in the cases."""
    words = re.findall(r"\w+", " ".join(map(str, script.pair.cases)))
    used = dict.fromkeys(word for word in words if word in script.pair.variables)
    numbers = {name: f"${index}" for index, name in enumerate(used)}

    def rename(item: Any) -> Any:
        if isinstance(item, dict):
            return {rename(key): rename(each) for key, each in item.items()}
        if isinstance(item, tuple):
            return tuple(map(rename, item))
        if isinstance(item, str):
            return re.sub(r"\w+", lambda word: numbers.get(word[0], word[0]), item)
        return item

    return rename(value)


def calls_by_signature(script: Script) -> Counter[str]:
    """Scalars come last, as TVM 0.25 has them."""
    calls: Counter[str] = Counter()
    for case in script.pair.cases:
        args = tuple(sorted(case.args, key=lambda arg: arg.shape is None))
        calls[numbered(script, str(replace(case, args=args)))] += case.calls
    return calls
