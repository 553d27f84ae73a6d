"""`generate` loses nothing, and writes the same bytes for the same input."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reprogen.model.reproducer import Pair
from reprogen.script.names import script_names
from reprogen.system import files
from reprogen.system.writing import write_files

from .. import kernels
from ..support import ROOT, edit


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def folder(cli, save, tmp_path):
    assert (
        cli(
            "generate", save(kernels.chain(a="x[v]", b="T.exp(x[v])", c="T.abs(x[v])"))
        )[0]
        == 0
    )
    return tmp_path / "generated"


def test_a_change_to_one_kernel_changes_one_file(folder, cli, save):
    before = snapshot(folder)
    save(kernels.chain(a="x[v]", b="T.sin(x[v])", c="T.abs(x[v])"))
    code, out, _ = cli("generate", "model.py", "--check")
    assert (code, snapshot(folder)) == (
        1,
        before,
    )
    assert "differs: generated/main_b.py" in out
    cli("generate", "model.py")
    assert [
        name for name, data in snapshot(folder).items() if data != before[name]
    ] == ["main_b.py"]
    assert cli("generate", "model.py", "--check")[0] == 0


def test_only_unedited_scripts_of_the_same_model_go_stale(folder, cli, save):
    cli("generate", save(kernels.chain(z="x[v]"), "other.py"))
    (folder / "notes.py").write_text("mine = 1\n")
    edit(folder / "main_c.py", "WEIGHT = 1", "WEIGHT = 2")
    save(kernels.chain(a="x[v]"))
    cli("generate", "model.py", "--only", "main_a")
    assert (folder / "main_b.py").exists()
    assert "stale: generated/main_b.py" in cli("generate", "model.py", "--check")[1]
    assert cli("generate", "model.py")[0] == 0
    assert sorted(snapshot(folder)) == [
        "main_a.py",
        "main_c.py",
        "main_z.py",
        "notes.py",
    ]


@pytest.mark.parametrize("kind", ["edited", "appended", "foreign", "other model"])
def test_nothing_else_is_overwritten_without_force(kind, folder, cli, save):
    wanted, path = snapshot(folder), folder / "main_b.py"
    if kind == "other model":
        cli("generate", save(kernels.chain(b="x[v]"), "other.py"), "--force")
    else:
        text = path.read_text()
        path.write_text(
            {
                "edited": text.replace("T.exp", "T.cos"),
                "appended": text + "x = 1\n",
                "foreign": "x = 1\n",
            }[kind]
        )
    (folder / "main_a.py").unlink()
    before = snapshot(folder)
    code, _, err = cli("generate", "model.py")
    assert (code, snapshot(folder)) == (2, before)
    assert "main_b.py" in err
    assert "--force" in err
    assert (cli("generate", "model.py", "--force")[0], snapshot(folder)) == (0, wanted)


def test_a_checkout_with_crlf_is_current(folder, cli):
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert cli("generate", "model.py", "--check")[0] == 0


def test_a_failed_write_leaves_the_old_file(folder, cli, save, monkeypatch):
    before = snapshot(folder)
    save(kernels.chain(a="T.cos(x[v])"))

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files.os, "replace", full)
    code, _, err = cli("generate", "model.py")
    assert (code, snapshot(folder)) == (2, before)
    assert "No space left" in err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "nvidia/geforce-rtx-3007"], "did you mean nvidia/geforce-rtx-30"),
        (["--target", "h100"], "did you mean nvidia/nvidia-h100"),
        (["--target", "metal"], "cuda, llvm or c"),
        (["--var", "n=0"], "whole numbers from 1 up"),
        (["--var", "n"], "n=1,32,128"),
        (["--var", "q=4"], "variables are: n"),
        (["--only", "nothing*"], "matches no script"),
        (["-o", "model.py"], "not a folder"),
        (["-o", "model.py/below"], "can't be written"),
        (["--input-shape", "x=1"], "is for ONNX"),
        (["--schedule", "fast"], "no schedule 'fast'"),
        (["--template-dir", "none"], "no such folder"),
    ],
)
def test_bad_usage(options, message, cli, save):
    code, _, err = cli("generate", save(kernels.dynamic()), *options)
    assert code == 2
    assert message in err


def test_template_override(cli, save, tmp_path):
    save(
        "# Our team's notice\n" + (ROOT / "templates/script.py.j2").read_text(),
        "mine/script.py.j2",
    )
    cli("generate", save(kernels.dynamic()), "--template-dir", "mine")
    assert (
        (tmp_path / "generated/kernel.py")
        .read_text()
        .startswith("# Our team's notice\n")
    )


def test_committed_scripts_are_current_under_any_hash_seed(tmp_path):
    for seed in "12":
        (tmp_path / seed).mkdir()
        command = [sys.executable, "-m", "reprogen", "generate"]
        subprocess.run(
            command,
            cwd=tmp_path / seed,
            env=os.environ | {"PYTHONHASHSEED": seed},
            check=True,
        )
        fresh = snapshot(tmp_path / seed / "generated")
        assert fresh == {
            path.name: path.read_bytes() for path in (ROOT / "generated").glob("*.py")
        }
    assert {"decode_matmul.py", "prefill_matmul.py"} <= set(fresh)


NAMES = st.text("aA_b/.\n -", max_size=3) | st.sampled_from(["con", "x" * 300, "é"])


@given(st.lists(st.tuples(st.none() | NAMES, NAMES), unique=True, max_size=12))
def test_file_names_are_safe_distinct_and_stable(labels):
    pairs = [Pair("m", relax, prim, "", ()) for relax, prim in labels]
    names = script_names(pairs)
    assert len({name.lower() for name in names}) == len(names)
    assert all(
        len(n) < 140
        and n[:-3].replace("-", "_").replace("_", "a").isalnum()
        and n.isascii()
        and n != "con.py"
        for n in names
    )
    assert script_names(pairs[::-1]) == names[::-1]


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_files({tmp_path / "link": "text"})
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "real").read_text() == "text"


def test_values_that_an_edited_copy_needs_are_kept(cli, save, tmp_path):
    np.savez(tmp_path / "x.npz", x=np.ones(50_000, "float32"))
    cli("generate", save(kernels.dynamic()), "--inputs", "x.npz")
    save(
        (tmp_path / "generated/kernel.py").read_text() + "# mine\n", "generated/mine.py"
    )
    assert cli("generate", "model.py")[0] == 0
    assert (tmp_path / "generated/kernel.inputs.npz").exists()
