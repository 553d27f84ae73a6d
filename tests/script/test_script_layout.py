"""A script is read from the top."""

import ast

from ..support import ROOT

SCRIPTS = sorted((ROOT / "generated").glob("*.py"))


def functions_of(path):
    body = ast.parse(path.read_text()).body
    return {node.name: node for node in body if isinstance(node, ast.FunctionDef)}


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
    assert listed == headings[:-1]
