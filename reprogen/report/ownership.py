"""Knows a report that reprogen wrote, of this release or an earlier one, by how it starts."""

from __future__ import annotations

import re
from pathlib import Path

_ENOUGH_BYTES = 1024
_STARTS = [
    # JSON, by its second key: of a script in two releases, run, list, diff, compare, and findings.
    rb'\{\s*"format": \d+,\s*"(func_hash|model|summary|pairs|total|threshold|compared)":',
    rb"script,model,relax_func,prim_func,status,",
    rb'<\?xml [^>]*>\s*<testsuites>\s*<testsuite name="reprogen"',
    rb"(?s)<!doctype html>.*<title>reprogen (run|compare)</title>",
    rb"### \d+ of \d+ kernels changed\r?\n",
    rb"### [^\n]* \(threshold [^\n]*%\)\r?\n",
]


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(_ENOUGH_BYTES)
    return any(re.match(start, head) for start in _STARTS)
