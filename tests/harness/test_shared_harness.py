"""`generate --shared-harness`: short scripts beside one _harness.py."""

import json
import shutil

import pytest

import reprogen
from reprogen.script.read import read_file
from reprogen.script.seal import sealed, unsealed

from .. import kernels
from ..support import add_to_harness, edit, replacing_schedule, run_cold

MODEL = kernels.chain(a="T.exp(x[v])", b="T.sin(x[v])")


@pytest.fixture
def folder(cli, save, tmp_path):
    options = ["-o", "shared", "--shared-harness", "--target", "llvm"]
    assert cli("generate", save(MODEL), *options)[0] == 0
    return tmp_path / "shared"


def names_in(folder):
    return sorted(path.name for path in folder.glob("*.py"))


def test_scripts_are_short_and_run_from_anywhere(folder, tmp_path):
    assert names_in(folder) == ["_harness.py", "main_a.py", "main_b.py"]
    assert "def run_command_line" not in (folder / "main_a.py").read_text()
    for name in ("numpy", "copy", "reprogen"):
        (folder / f"{name}.py").write_text("raise SystemExit(99)")
    (tmp_path / "link.py").symlink_to(folder / "main_a.py")
    assert run_cold(tmp_path / "link.py").checks == {"matched"}


def test_a_script_without_its_harness_says_so(folder, tmp_path, cli):
    alone = shutil.copy(folder / "main_a.py", tmp_path / "alone.py")
    outcome = run_cold(alone)
    assert outcome.code == 2
    assert "Copy _harness.py along" in outcome.text
    assert cli("upgrade", alone)[0] == 0
    assert run_cold(alone).checks == {"matched"}


def test_standalone_is_the_default_form(folder, cli, tmp_path):
    cli("generate", "model.py", "-o", "whole", "--target", "llvm")
    code, out, _ = cli("export", folder / "main_a.py", "--format", "standalone")
    assert (code, out) == (0, (tmp_path / "whole/main_a.py").read_text())
    assert cli("diff", "whole", "shared")[:2] == (0, "0 of 2 kernels changed\n")


def test_a_new_harness_is_a_change_in_one_file(folder, cli):
    harness = folder / "_harness.py"
    before = {path: path.read_text() for path in folder.glob("*.py")}
    harness.write_text(sealed(unsealed(before[harness]).replace("WIDEST", "OLDER")))
    check = ["model.py", "-o", "shared", "--shared-harness", "--target", "llvm"]
    code, out, err = cli("generate", *check, "--check")
    assert code == 1
    assert "_harness.py" in out + err
    assert "main_a" not in out + err
    assert cli("upgrade", folder)[1] == "1 upgraded, 2 already current\n"
    assert {path: path.read_text() for path in folder.glob("*.py")} == before


def test_going_back_to_one_file_removes_the_harness(folder, cli):
    assert cli("generate", "model.py", "-o", "shared", "--target", "llvm")[0] == 0
    assert names_in(folder) == ["main_a.py", "main_b.py"]


def test_an_edited_harness_is_what_runs_and_is_not_overwritten(folder, cli):
    fails = "def time_until_stable(*arguments):\n    raise OSError('my own timer')\n"
    edited = add_to_harness(folder / "_harness.py", fails).read_text()
    code, out, _ = cli("run", folder / "main_a.py", "--max-time", 0)
    assert code == 125
    assert "my own timer" in out
    assert cli("generate", "model.py", "-o", "shared", "--shared-harness")[0] == 2
    assert (folder / "_harness.py").read_text() == edited


def test_list_run_diff_and_compare_take_the_folder(folder, cli, tmp_path):
    listed = json.loads(cli("list", folder, "--json", "-")[1])
    assert (len(listed["pairs"]), listed["omitted"]) == (2, [])
    code, out, _ = cli("run", *folder.glob("*.py"), "--max-time", 0, "--json", "-")
    assert code == 0
    assert len(json.loads(out)["results"]) == 2
    other = shutil.copytree(folder, tmp_path / "other")
    edit(other / "main_b.py", "T.sin(", "T.cos(")
    code, out, _ = cli("diff", folder, other)
    assert code == 1
    assert "1 of 2 kernels changed" in out
    assert "_harness" not in out
    options = ["--max-time", 0, "--threshold", "10000%", "--json", "-"]
    code, out, _ = cli("compare", folder, other, *options)
    assert code == 0
    assert len(json.loads(out)["kernels"]) == 2


@pytest.mark.slow
def test_tune_leaves_it_shared_and_reduce_gives_one_file(save, cli, cpu, tmp_path):
    wrong = save(replacing_schedule(kernels.elementwise("x[v]")), "wrong.py")
    [path] = reprogen.generate(
        save(kernels.elementwise("x[v] + x[v]")),
        tmp_path / "out",
        target="llvm",
        schedules={"wrong": f"{wrong}:schedule"},
        shared_harness=True,
    )
    options = ["--database", "db", "--few-shot", 1, "--max-time", 0]
    assert cli("tune", path.parent, *options)[0] == 0
    assert "tuned" in read_file(path).schedules
    assert "def run_command_line" not in path.read_text()
    options = ["--schedule", "wrong", "-o", "small.py", "--time-limit", 0]
    assert cli("reduce", path, *options)[0] == 0
    assert cpu(tmp_path / "small.py").verdict == (1, "failed", "check")
