"""No command replaces or removes a file that isn't reprogen's."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reprogen
from reprogen.cli import _parser
from reprogen.report.ownership import is_report
from reprogen.script.read import read_file
from reprogen.system.errors import ReprogenError
from reprogen.system.writing import write_files

from .. import kernels, models
from ..support import ROOT

MINE = b"a week of my work\n"
RESULT = ROOT / "tests/formats/2/result.json"
CPU = ["--target", "llvm"]
ARGUMENTS = {
    "generate": ["model.py"],
    "list": ["model.py"],
    "run": ["kernel.py", *CPU, "--max-time", 0],
    "diff": ["kernel.py", "kernel.py"],
    "compare": [RESULT, RESULT],
    "capture": ["--", sys.executable, "-c", "pass"],
    "verify": ["model.onnx"],
    "reduce": ["kernel.py", *CPU],
    "tune": ["kernel.py", *CPU],
    "export": ["kernel.py", "--format", "standalone"],
}


def output_options():
    """Every option that names something to write, found by what its help calls that."""
    [verbs] = (
        a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction)
    )
    for verb, parser in verbs.choices.items():
        for action in parser._actions:
            reads_only = action.dest == "template_dir" or (verb, action.dest) == (
                "generate",
                "database",
            )
            if (
                action.option_strings
                and action.metavar in ("FILE", "DIR")
                and not reads_only
            ):
                yield verb, action.option_strings[-1]


OPTIONS = list(output_options())
REPORTS = [each for each in OPTIONS if each[1] not in ("--output", "--database")]


@pytest.fixture
def command(cli, save):
    """Runs a verb on small inputs, with one option."""
    save(kernels.dynamic())
    save(models.onnx_layers().SerializeToString(), "model.onnx")
    save((ROOT / "tests/formats/2/script.txt").read_text(), "kernel.py")
    return lambda verb, *option: cli(verb, *option, *ARGUMENTS[verb])[0]


def test_the_options_were_found():
    assert {verb for verb, _ in OPTIONS} == set(ARGUMENTS)


@pytest.mark.parametrize(("verb", "option"), OPTIONS)
def test_an_output_option_leaves_a_foreign_file_unchanged(verb, option, command, save):
    mine = save(MINE, "mine.txt")
    assert command(verb, option, mine) == 2
    assert mine.read_bytes() == MINE


@pytest.mark.parametrize(("verb", "option"), REPORTS)
def test_a_report_may_be_replaced(verb, option, command, save):
    path = save(b"", "report")  # as from mktemp
    assert command(verb, option, path) == 0
    assert is_report(path)


@pytest.mark.parametrize(
    "path",
    [
        *(ROOT / "tests/formats/2/reports").iterdir(),
        *ROOT.glob("tests/formats/*/result.json"),
        ROOT / "tests/formats/2/findings.json",
    ],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_so_may_one_of_an_earlier_release(path):
    assert is_report(path)


def test_json_of_somebody_elses_is_no_report(save):
    assert not is_report(save(json.dumps({"format": 1, "results": []}), "mine.json"))


def test_a_result_that_is_compared_is_not_replaced_by_the_comparison(cli):
    old = shutil.copy(RESULT, "old.json")
    assert cli("compare", old, RESULT, "--json", old)[0] == 2
    assert Path(old).read_bytes() == RESULT.read_bytes()


def test_a_log_that_the_shell_appends_to_keeps_its_start(save):
    log = save(MINE, "log")
    with log.open("ab") as stream:
        command = [sys.executable, "-m", "reprogen", "list", ROOT / "generated"]
        subprocess.run([*command, "--json", "/dev/stdout"], stdout=stream, check=True)
    assert log.read_bytes().startswith(MINE)


def test_a_scripts_json_leaves_a_foreign_file_unchanged(script, cpu, save):
    mine = save(MINE, "mine.py")
    assert cpu(script(kernels.dynamic()), "--json", mine).code == 2
    assert mine.read_bytes() == MINE


def test_a_scripts_json_replaces_an_earlier_result(script, cpu, save):
    earlier = save(RESULT.read_bytes(), "result.json")
    assert cpu(script(kernels.dynamic()), "--build-only", "--json", earlier).code == 0
    assert json.loads(earlier.read_text())["measurements"] == []


def test_a_scripts_json_leaves_its_baseline(script, cpu, save):
    base = save(RESULT.read_bytes(), "base.json")
    assert cpu(script(kernels.dynamic()), "--baseline", base, "--json", base).code == 2
    assert base.read_bytes() == RESULT.read_bytes()


def test_a_dump_that_was_edited_stays(script, cpu, tmp_path):
    flags = script(kernels.dynamic()), "--build-only", "--dump-ir", tmp_path / "ir"
    cpu(*flags)
    dump = tmp_path / "ir/dlight-001-schedule.py"
    dump.write_bytes(edited := MINE + dump.read_bytes())
    assert cpu(*flags).code == 2
    assert dump.read_bytes() == edited


@given(
    st.dictionaries(st.sampled_from("abcd"), st.sampled_from([b"1", b"2"])),
    st.sets(st.sampled_from("abcd")),
)
def test_only_what_may_be_replaced_ever_changes(tmp_path_factory, new, ours):
    folder = tmp_path_factory.mktemp("files")
    for name in "abc":
        (folder / name).write_bytes(b"1")
    files = {folder / name: data for name, data in new.items()}
    stale = [folder / name for name in "abcd" if name not in new]
    try:
        write_files(files, lambda path: path.name in ours, stale)
    except ReprogenError:
        assert {p.name: p.read_bytes() for p in folder.iterdir()} == dict.fromkeys(
            "abc", b"1"
        )
    assert {(folder / name).read_bytes() for name in set("abc") - ours} <= {b"1"}


def test_a_file_that_is_replaced_keeps_its_permissions(save):
    path = save(MINE)
    path.chmod(0o640)
    write_files({path: "new"}, lambda _: True)
    assert os.stat(path).st_mode & 0o777 == 0o640


# ---- Findings


def min_with_nan(size, folder):
    nodes = [("Log", ["x"], "logs"), ("Min", ["logs", "x"], "y")]
    model, x = models.onnx_model(nodes, {"x": [size]}), models.values(size)
    [finding] = reprogen.verify(model, [x], out_dir=folder).findings
    return finding.script


def test_a_second_finding_leaves_the_first(tmp_path):
    first = min_with_nan(20_000, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert min_with_nan(30_000, tmp_path) != first
    assert {path: path.read_bytes() for path in before} == before


def test_a_finding_that_is_found_again_keeps_its_name(tmp_path):
    assert min_with_nan(8, tmp_path) == min_with_nan(8, tmp_path)


def test_a_finding_leaves_a_file_with_the_name_of_its_values(tmp_path, save):
    mine = save(MINE, "operator_Min.inputs.npz")
    min_with_nan(20_000, tmp_path)
    assert mine.read_bytes() == MINE


def test_generate_removes_no_finding_as_stale(cli, save):
    finding = save(
        (ROOT / "tests/formats/2/findings/kernel.txt").read_text(), "out/found.py"
    )
    model = read_file(finding).pair.model_name
    cli("generate", save(kernels.dynamic()), "-o", "out", "--model-name", model)
    assert finding.exists()


# ---- What a user has supplied


def triple(x):
    return 3 * x


@pytest.fixture
def supplied(save, tmp_path):
    """A script with inputs beside it and a reference, and the bytes of its folder."""
    model = save(kernels.dynamic())
    inputs = {"x": models.values(40_000)}
    reprogen.generate(model, tmp_path / "out", inputs=inputs, reference=triple)
    return model, lambda: {p.name: p.read_bytes() for p in (tmp_path / "out").iterdir()}


@pytest.mark.parametrize("flags", [[], ["--force"], ["--check"]])
def test_generate_keeps_supplied_inputs_and_the_reference(flags, supplied, cli):
    model, files = supplied
    before = files()
    assert cli("generate", model, "-o", "out", *flags)[0] == 0
    assert files() == before


def test_they_go_into_the_script_of_a_changed_kernel(supplied, cli):
    model, _ = supplied
    old = read_file(Path("out/kernel.py"))
    model.write_text(kernels.dynamic("x[v] * T.float32(3)"))
    cli("generate", model, "-o", "out")
    new = read_file(Path("out/kernel.py"))
    assert new.func_hash != old.func_hash
    assert (new.inputs, new.reference) == (old.inputs, old.reference)


def test_inputs_that_no_longer_fit_stop_generate(supplied, cli):
    model, files = supplied
    before = files()
    model.write_text(kernels.elementwise("x[v]"))
    assert cli("generate", model, "-o", "out")[0] == 2
    assert files() == before


def test_a_script_with_supplied_inputs_is_never_stale(supplied, cli):
    model, files = supplied
    before = files()
    model.write_text(kernels.dynamic(name="other"))
    assert cli("generate", model, "-o", "out")[0] == 0
    assert before.items() < files().items()


def test_adding_inputs_to_a_script_leaves_the_file_that_they_came_from(script, cli):
    path = script(kernels.dynamic())
    mine = path.with_suffix(".inputs.npz")
    np.savez_compressed(mine, x=models.values(40_000))
    before = mine.read_bytes()
    assert cli("generate", path, "--inputs", mine)[0] == 2
    assert mine.read_bytes() == before
