"""A script is read from the top, and is short enough to be read."""

import ast

import pytest

from reprogen.script.layout import HARNESS_END

from .support import ROOT

SCRIPTS = sorted((ROOT / "generated").glob("*.py"))
JOB_LINES, FILE_LINES = 500, 1200


def functions_of(path):
    body = ast.parse(path.read_text()).body
    return {node.name: node for node in body if isinstance(node, ast.FunctionDef)}


def test_there_are_scripts_to_hold_to_the_limits():
    assert len(SCRIPTS) > 20


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.stem)
def test_the_job_and_the_file_are_within_their_limits(path):
    lines = path.read_text().splitlines()
    after_job = next(n for n, line in enumerate(lines) if line.startswith("# ---- 2."))
    assert functions_of(path)["time_kernel"].end_lineno < after_job <= JOB_LINES
    assert len(lines) <= FILE_LINES


def test_the_limits_are_not_met_by_packing_lines():
    harness = SCRIPTS[0].read_text().partition("# ---- 1.")[2].partition(HARNESS_END)[0]
    assert max(map(len, harness.splitlines())) <= 88
    assert "fmt: " not in harness


def test_the_job_comes_first_and_in_the_order_in_which_it_happens():
    steps = ["parse", "schedule", "build", "run", "check", "time_kernel"]
    afterwards = ["find_device", "supervise", "main"]
    names = list(functions_of(SCRIPTS[0]))
    assert names[0] == "run_job"
    assert [name for name in names if name in steps + afterwards] == steps + afterwards


def test_the_table_of_contents_names_every_section():
    lines = SCRIPTS[0].read_text().splitlines()
    listed = [line[4:] for line in lines if line.startswith("#   ") and line[4] != " "]
    headings = [line[7:] for line in lines if line.startswith("# ---- ")]
    assert listed == headings[:-1] and len(listed) == 7
