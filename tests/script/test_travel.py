"""A script that has only travelled is the clean script, and a report can be posted."""

import json
import re
import subprocess
import sys

import black
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import reprogen
from reprogen.frontend.sources.loading import load
from reprogen.harness.anonymity import anonymous
from reprogen.model.changes import Diff, KernelChange
from reprogen.report.diff_text import diff_markdown
from reprogen.report.formatting import within_a_comment
from reprogen.script.read import read, read_file
from reprogen.script.seal import is_unedited
from reprogen.script.travel import as_written

from .. import kernels
from ..support import QUICK, ROOT, edit

LICENCE = "# Copyright 2026 The Authors\n# SPDX-License-Identifier: Apache-2.0\n\n"
GITHUB_LIMIT = 65_536
CURRENT = (ROOT / "generated/decode_softmax.py").read_text()
RELEASED = (ROOT / "tests/formats/1/script.txt").read_text()


def ruff_format(text, *options):
    command = [sys.executable, "-m", "ruff", "format", "--isolated", *options, "-"]
    return subprocess.check_output(command, input=text, text=True)


def tabs(width):
    return lambda text: re.sub(
        rf"(?m)^(?: {{{width}}})+", lambda m: "\t" * (len(m[0]) // width), text
    )


WRAPPINGS = {
    "no last newline": str.rstrip,
    "blank lines": lambda text: f"\n\n{text}\n\n",
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "tabs": tabs(4),
    "wide tabs": tabs(8),
    "licence": lambda text: LICENCE + text,
    "fence": lambda text: f"```python\n{text}\n```\n",
    "quoted": lambda text: "".join(f"> {line}\n" for line in text.split("\n")),
}
FORMATTERS = {
    "black": lambda text: black.format_str(text, mode=black.Mode(line_length=100)),
    "ruff": ruff_format,
    "ruff, narrow": lambda text: ruff_format(
        text, "--line-length=60", "--config=format.quote-style='single'"
    ),
}
JOURNEYS = WRAPPINGS | FORMATTERS


def in_a_message(text):
    return f"Try:\n```sh\nrun\n```\n\n````python\n{text}\n````\nThanks\n```\nlog\n```\n"


@settings(max_examples=20)
@given(st.sets(st.sampled_from(sorted(set(WRAPPINGS) - {"wide tabs"}))))
def test_any_wrappings_come_off(names):
    text = CURRENT
    for name in (name for name in WRAPPINGS if name in names):
        text = WRAPPINGS[name](text)
    assert (
        re.sub(r"\n{3,}# ///", "\n\n# ///", as_written(text)).removeprefix(LICENCE)
        == CURRENT
    )


@pytest.mark.parametrize("journey", [*WRAPPINGS, "black", "ruff"])
def test_a_released_script_stays_unedited(journey):
    text = as_written(JOURNEYS[journey](RELEASED))
    assert is_unedited(text)
    assert read(text, "a") == read(RELEASED, "a")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("WEIGHT = 1", "WEIGHT = 2"),
        ("WEIGHT = 1", "WEIGHT = 1  # mine"),
        ("# /// script", "# my own note\n# /// script"),
        ("0.27.0.post1", "0.26.0"),
        (
            "            total[v_h, v_i] = total",
            "                total[v_h, v_i] = total",
        ),
        ("WIDEST_RTOL = 0.25", "WIDEST_RTOL = 0.5"),
    ],
)
def test_an_edit_is_still_an_edit(old, new):
    assert old in CURRENT
    assert not is_unedited(CURRENT.replace(old, new))


@pytest.mark.parametrize("journey", [*JOURNEYS, "renamed"])
def test_it_is_the_clean_script_to_each_verb(journey, cli, save, tmp_path):
    model = save(kernels.dynamic())
    for folder in ("clean", "sent"):
        cli("generate", model, "-o", folder)
    path = tmp_path / "sent/kernel.py"
    clean = path.read_text()
    if journey == "renamed":
        path = path.rename(path.with_name("kernel.py.txt"))
    else:
        path.write_text(JOURNEYS[journey](clean))
    sent = path.read_text()
    assert cli("generate", model, "-o", "sent", "--check")[0] == 0
    assert cli("generate", model, "-o", "sent")[0] == 0
    assert path.read_text() == sent
    assert cli("diff", "clean", "sent")[:2] == (0, "0 of 1 kernels changed\n")
    for verb in ("list", "textconv"):
        assert cli(verb, path) == cli(verb, "clean/kernel.py")
    assert cli("list", "sent") == cli("list", "clean")
    assert cli("upgrade", "sent")[0] == 0
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == (sent if journey == "licence" else clean)
    path.write_text(sent)
    assert cli("generate", model, "-o", "sent", "--force")[0] == 0
    assert path.read_text() == (sent if journey == "licence" else clean)
    assert cli("generate", model, "-o", "sent", "--var", "n=7")[0] == 0
    assert read_file(path).samples == ({"n": 7},)
    assert path.read_text().startswith(LICENCE) == (journey == "licence")


def test_tune_and_run_take_it(script, cli):
    path = script(kernels.matmul(4, 16, 16, "float32"), target="llvm")
    sent = path.with_name("sent.py.txt")
    sent.write_text(message := in_a_message(ruff_format(LICENCE + path.read_text())))
    path.write_text(WRAPPINGS["fence"](path.read_text() + "# edited\n"))
    assert (
        cli("tune", sent, "--database", "db", "--few-shot", 1, "--max-time", 0)[0] == 0
    )
    assert sent.read_text().startswith(LICENCE)
    assert is_unedited(sent.read_text())
    assert "def apply_steps" in sent.read_text()
    assert sent.with_name("sent.py.txt.orig").read_text() == message
    code, out, _ = cli("run", path.parent, *QUICK)
    assert code == 0
    assert "2 passed" in out


def test_export_and_compare_take_it(script, cli, tmp_path):
    path = script(kernels.elementwise("x[v]"), target="llvm")
    (tmp_path / "sent").mkdir()
    sent = tmp_path / "sent/kernel.py.txt"
    sent.write_text(in_a_message(ruff_format(path.read_text())))
    ours, theirs = (cli("export", each, "--format", "minimal") for each in (path, sent))
    assert theirs[:2] == (0, ours[1])
    _, out, _ = cli("compare", path.parent, "sent", *QUICK, "--json", "-")
    [kernel] = json.loads(out)["kernels"]
    assert kernel["old_seconds"] > 0
    assert kernel["new_seconds"] > 0


def test_the_message_around_a_script_is_never_lost(cli, save, tmp_path):
    model, path = save(kernels.dynamic()), tmp_path / "sent/kernel.py"
    cli("generate", model, "-o", "sent")
    clean = path.read_text()
    path.write_text(message := in_a_message(clean))
    assert cli("generate", model, "-o", "sent", "--check")[0] == 0
    code, _, err = cli("generate", model, "-o", "sent", "--var", "n=7")
    assert code == 2
    assert "other text around" in err
    assert path.read_text() == message
    assert cli("upgrade", path)[0] == 0
    assert path.read_text() == clean
    assert path.with_name("kernel.py.orig").read_text() == message


@pytest.mark.parametrize("wrap", [str, in_a_message])
def test_a_fence_of_the_scripts_own_stays(wrap):
    notes = 'NOTES = """\n```sh\nrun\n```\n~~~\n"""\n'
    text = CURRENT.replace("FORMAT = ", f"{notes}FORMAT = ", 1) + notes
    assert as_written(wrap(text)) == text


def test_generate_keeps_an_attachment(save, tmp_path):
    model = save(kernels.dynamic())
    [path] = reprogen.generate(model, tmp_path / "out")
    (copy := path.with_name("bug-123.py.txt")).write_text(path.read_text())
    renamed = path.rename(path.with_name("kernel.py.txt"))
    assert reprogen.generate(model, path.parent) == [renamed]
    assert copy.exists()


@pytest.mark.parametrize("name", ["a.py.txt", "a.txt", "a"])
def test_no_verb_takes_a_script_for_a_model(name, cli, save, tmp_path):
    path = save(CURRENT.replace("FORMAT = ", "open('ran', 'w')\nFORMAT = ", 1), name)
    assert cli("list", path)[0] == 0
    for command in (
        ["generate", path],
        ["generate", path, path],
        ["list", f"{path}:x"],
    ):
        code, _, err = cli(*command)
        assert code == 2
        assert "script" in err
    assert not (tmp_path / "ran").exists()


def test_the_verbs_that_only_read_execute_no_formula(script, cli, tmp_path):
    opener = "[c for c in ().__class__.__base__.__subclasses__() if c.__name__ == '_IOBase'][0].__subclasses__()"
    canary = f"[f('ran', 'w') for r in {opener} for f in r.__subclasses__() if f.__name__ == 'FileIO']"
    path = script(kernels.dynamic())
    edit(path, "BOUNDS = []", f"BOUNDS = [{canary!r}]")
    edit(path, "T.float32(2.0)", "T.float32(open('ran', 'w') and 3.0)")
    for verb in ("list", "textconv", "upgrade"):
        assert cli(verb, path)[0] in (0, 2)
    assert cli("diff", path, path)[0] == 0
    assert not (tmp_path / "ran").exists()


def test_a_damaged_script_is_no_failed_kernel(script, cli):
    path = script(kernels.elementwise("x[v]"), target="llvm")
    cut = path.with_name("cut.py")
    cut.write_text(path.read_text().partition("ROLES = [")[0] + "ROLES = [")
    code, out, err = cli("run", path.parent, *QUICK)
    assert code == 2
    assert "1 passed, 0 failed, 1 skipped" in out
    assert "cut.py" in err
    assert cli("list", path.parent)[0] == 1
    path.unlink()
    code, _, err = cli("list", path.parent)
    assert code == 2
    assert "cut short" in err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("'/srv/first last/secret project/s.json'", "'.../s.json'"),
        ("in /srv/o'neil's box/x.cc:3, then", "in .../x.cc:3, then"),
        (r"'C:\\Program Files (x86)\\my tvm\\k.cu'", "'.../k.cu'"),
        ("'secret project/data/s.json'", "'.../s.json'"),
        ("--json=../secret/r.json --cold", "--json=.../r.json --cold"),
        ("/usr/bin/nvcc failed on /tmp/a b/k.cu", ".../nvcc failed on .../k.cu"),
        ("GB/s for nvidia/nvidia-a100: x / y // 2.5", None),
        ("v // T.int64(4) + x[i] / T.float32(2)", None),
    ],
)
def test_a_report_names_no_folder(text, expected):
    assert anonymous(text) == (expected or text)


def says_too_much(sch):
    raise RuntimeError("first words\n" + "a line of CUDA\n" * 20_000 + "last words")


def test_a_report_fits_a_comment(script, cli, tmp_path):
    path = script(kernels.dynamic(), schedules={"s": says_too_much}, schedule="s")
    edit(path, 'KERNEL = r"""\n@T', 'KERNEL = r"""\n' + "# a remark\n" * 9000 + "@T")
    text = cli("run", path, "--target", "llvm", "--report")[1]
    assert str(tmp_path) not in text
    assert len(text) < GITHUB_LIMIT
    assert text.count("```") == 6
    assert "first words" in text
    assert "last words" in text


def test_markdown_fits_a_comment_and_names_every_kernel():
    body = ["@@ -1 +1 @@", *["-an old line of the kernel"] * 400]
    changes = [KernelChange(f"k{n}.py", f"k{n}.py", {"body": body}) for n in range(99)]
    text = diff_markdown(Diff(total=99, kernels=tuple(changes), unreadable=()))
    assert len(text) < GITHUB_LIMIT
    assert "k98.py" in text
    cut = within_a_comment("````diff\n" + "-größe ```\n" * 20_000 + "````\n")
    assert len(cut.encode()) < GITHUB_LIMIT
    assert cut.count("````") == 2


def test_onnx_data_behind_a_link(cli, tmp_path):
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [8]) for n in "xy")
    weights = numpy_helper.from_array(np.arange(8, dtype="float32"), "w")
    node = helper.make_node("Add", ["x", "w"], ["y"])
    model = helper.make_model(helper.make_graph([node], "g", [x], [y], [weights]))
    external = {"location": "m.data", "size_threshold": 0}
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, **external)
    (tmp_path / "snapshot").mkdir()
    for name, blob in (("m.onnx", "blob1"), ("m.data", "blob2")):
        (tmp_path / name).rename(tmp_path / blob)
        (tmp_path / "snapshot" / name).symlink_to(f"../{blob}")
    [module] = load(tmp_path / "snapshot/m.onnx").modules
    [call] = [b.value for b in module["main"].body.blocks[0].bindings]
    assert call.args[1].value.numpy().tolist() == list(range(8))
    assert json.loads(cli("list", "snapshot/m.onnx", "--json", "-")[1])["pairs"]
    (tmp_path / "blob2").unlink()
    code, _, err = cli("list", "snapshot/m.onnx")
    assert code == 2
    assert "m.data, is missing" in err
