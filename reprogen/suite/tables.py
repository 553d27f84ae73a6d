"""A suite's result for spreadsheets and CI servers."""

from __future__ import annotations

import csv
import io
import re
from xml.etree import ElementTree

from ..harness.spec import Record, spell
from .text import first_line

_OF_RESULT = ["script", "model", "relax_func", "prim_func", "status", "stage"]
_OF_ROW = [
    "schedule",
    "case",
    "weight",
    "median",
    "spread",
    "gb_per_s",
    "gflop_per_s",
    "check",
    "reason",
]
_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def as_csv(suite: Record) -> str:
    """A line for each measurement, or for a script that has none. Times are in seconds."""
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow([*_OF_RESULT, "device", "variables", *_OF_ROW, "error"])
    for result in suite["results"]:
        for row in result["measurements"] or [{}]:
            cells = [result[key] for key in _OF_RESULT]
            cells += [
                result["environment"].get("device"),
                spell(row.get("variables", {})),
            ]
            cells += [*(row.get(key) for key in _OF_ROW), first_line(result["error"])]
            writer.writerow(map(_inert, cells))
    return out.getvalue()


def _inert(cell: object) -> object:
    """Text that a spreadsheet would take for a formula, marked as text."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


def as_junit(suite: Record) -> str:
    counts = suite["summary"]
    totals = {
        "tests": len(suite["results"]) + len(suite["unfinished"]),
        "failures": counts["failed"],
        "skipped": counts["skipped"] + len(suite["unfinished"]),
    }
    root = ElementTree.Element("testsuites")
    group = ElementTree.SubElement(
        root, "testsuite", {"name": "reprogen"} | {k: str(v) for k, v in totals.items()}
    )
    for result in suite["results"]:
        owner = ".".join(filter(None, [result["model"], result["relax_func"]]))
        case = ElementTree.SubElement(
            group, "testcase", classname=owner, name=result["script"]
        )
        if tag := {"failed": "failure", "skipped": "skipped"}.get(result["status"]):
            detail = ElementTree.SubElement(
                case, tag, message=first_line(result["error"])
            )
            detail.text = result["error"]
            if tag == "failure":
                detail.set("type", str(result["stage"]))
    for name in suite["unfinished"]:
        ElementTree.SubElement(
            ElementTree.SubElement(group, "testcase", name=name),
            "skipped",
            message="interrupted",
        )
    ElementTree.indent(root)
    text = ElementTree.tostring(root, "unicode")
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_XML.sub("\ufffd", text) + "\n"
    )
