"""`reprogen diff` and `textconv`."""

import json
import subprocess
import sys
from dataclasses import fields, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reprogen
from reprogen.bench.diff.fields import NO_CHANGE
from reprogen.bench.diff.matching import Identity, match
from reprogen.model.failure import Cause, Failure
from reprogen.model.reproducer import (
    Arg,
    Case,
    Pair,
    RealCalls,
    Reproducer,
    StoredInputs,
)
from reprogen.model.result import Stage
from reprogen.model.target import Target
from reprogen.script.render import Renderer

from .. import kernels
from ..support import ROOT, add_to_harness, edit, git, reproducer_of

LAYERS = {"k1": "T.exp(x[v])", "k2": "T.sin(x[v])", "k3": "x[v] + T.float32(1)"}


@pytest.fixture
def changes(cli, save, tmp_path):
    """What `diff` says of two models."""

    def diff(old, new, **options):
        reprogen.generate(save(old), tmp_path / "old")
        reprogen.generate(save(new), tmp_path / "new", **options)
        code, out, _ = cli("diff", "old", "new", "--json", "-")
        found = {(k["old"], k["new"]): k["changes"] for k in json.loads(out)["kernels"]}
        assert code == bool(found)
        return found

    return diff


def test_one_changed_kernel(changes, cli):
    assert changes(
        kernels.chain(**LAYERS), kernels.chain(**LAYERS | {"k2": "T.cos(x[v])"})
    ) == {("main_k2.py", "main_k2.py"): ["body"]}
    out = cli("diff", "old", "new")[1]
    assert "1 of 3 kernels changed" in out
    assert "+            y[v] = T.cos(x[v])" in out
    assert out.count("\n") < 8
    assert (
        "```diff"
        in cli("diff", "old/main_k2.py", "new/main_k2.py", "--markdown", "-")[1]
    )
    assert cli("diff", "old/main_k1.py", "new")[:2] == (0, "0 of 1 kernels changed\n")


def test_renumbering_is_renaming(changes):
    shifted = {"k1": "T.abs(x[v])", "k2": LAYERS["k1"], "k3": LAYERS["k2"]}
    assert changes(
        kernels.chain(**LAYERS | {"k3": "x[0]"}).replace("k3", "last"),
        kernels.chain(**shifted),
    ) == {
        (None, "main_k1.py"): ["added"],
        ("main_k1.py", "main_k2.py"): ["renamed"],
        ("main_k2.py", "main_k3.py"): ["renamed"],
        ("main_last.py", None): ["removed"],
    }


def test_calls_shapes_and_settings(changes):
    def model(*calls, size=64):
        return kernels.module(
            kernels.dynamic(name="k"), kernels.calling(*calls, size=size)
        )

    key = "main_k.py", "main_k.py"
    assert changes(model("k"), model("k", "k")) == {key: ["calls"]}
    assert changes(model("k"), model("k", size=65)) == {key: ["shapes"]}
    assert changes(model("k"), model("k"), target="llvm", schedule="none") == {
        key: ["schedule", "target"]
    }


def test_names_spelling_and_harness_are_no_change(changes, cli, tmp_path):
    kernel = kernels.dynamic('T.Cast("float32", T.Cast("int32", x[v]) >> 1)')
    assert (
        changes(
            kernel,
            kernel.replace("n = ", "m = ")
            .replace("(n,", "(m,")
            .replace("(n)", "(m)")
            .replace("x", "w")
            .replace("awis", "axis"),
        )
        == {}
    )
    edit(
        tmp_path / "new/kernel.py",
        'T.Cast("int32", w[v]) >> 1',
        'T.shift_right(T.Cast("int32", w[v]), 1)',
    )
    add_to_harness(tmp_path / "new/kernel.py", "A_NEW_HARNESS = True")
    assert cli("diff", "old", "new")[0] == 0


def test_damaged_files_are_named_and_the_rest_compared(changes, cli, tmp_path):
    changes(kernels.chain(**LAYERS), kernels.chain(**LAYERS | {"k2": "x[v]"}))
    cut = tmp_path / "new/main_k1.py"
    cut.write_text(cut.read_text()[:1500])
    edit(tmp_path / "new/main_k3.py", "for i in", "for for")
    (tmp_path / "new/junk.py").write_bytes(bytes(range(256)))
    code, out, _ = cli("diff", "old", "new")
    assert code == 1
    assert "main_k2.py: body" in out
    assert out.count("not compared") == 3
    assert "removed" not in out
    assert [
        cli("diff", "old", other)[0]
        for other in ("absent", "HEAD:absent", "new/junk.py")
    ] == [2, 2, 2]


def test_git_revisions_and_textconv(cli, save, tmp_path):
    cli("generate", save(kernels.chain(**LAYERS)))
    save("generated/*.py diff=reprogen\n", ".gitattributes")
    git(tmp_path, "init")
    git(
        tmp_path,
        "config",
        "diff.reprogen.textconv",
        f"{sys.executable} -m reprogen textconv",
    )
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-m", "First")
    cli("generate", save(kernels.chain(**LAYERS | {"k2": "T.cos(x[v])"})))
    code = "import sys; from reprogen.cli import main; main(['diff', 'HEAD:generated', 'generated']); sys.exit('tvm' in sys.modules)"
    assert "1 of 3 kernels changed" in subprocess.check_output(
        [sys.executable, "-c", code], text=True
    )
    assert cli("diff", "HEAD:generated/main_k1.py", "generated/main_k1.py")[0] == 0
    lines = [
        line
        for line in git(tmp_path, "diff", "generated").splitlines()[4:]
        if line.startswith(("+", "-"))
    ]
    assert [line[1:].strip() for line in lines] == [
        "y[v] = T.sin(x[v])",
        "y[v] = T.cos(x[v])",
    ]
    assert cli("textconv", "model.py")[1] == (tmp_path / "model.py").read_text()


def test_generated_code_that_moved(cli, script):
    path = script(kernels.matmul(1, 64, 256))
    for name in ("dlight", "fallback"):
        assert (
            cli(
                "run",
                path,
                "--build-only",
                "--schedule",
                name,
                "--json",
                f"{name}.json",
            )[0]
            == 0
        )
    assert cli("diff", "dlight.json", "dlight.json")[0] == 0
    code, out, _ = cli("diff", "dlight.json", "fallback.json")
    assert code == 1
    for words in (
        "main_kernel block 32 x 16 x 1 -> ",
        "main_kernel registers ",
        "main_kernel shared_bytes 512 -> 0",
        "cuda source",
    ):
        assert words in out


@given(st.lists(st.integers(0, 6), max_size=8), st.lists(st.integers(0, 6), max_size=8))
def test_matching_uses_each_kernel_once_and_finds_all_equal_content(old, new):
    sides = [
        {
            f"k{i}": Identity("main", *[str(content)] * 3)
            for i, content in enumerate(side)
        }
        for side in (old, new)
    ]
    pairs = match(*sides)
    assert [
        sorted(filter(None, names))
        for names in ([a for a, _ in pairs], [b for _, b in pairs])
    ] == list(map(sorted, sides))
    equal = sum(sides[0][a] == sides[1][b] for a, b in pairs if a and b)
    assert equal == sum(
        min(old.count(content), new.count(content)) for content in set(old)
    )


OTHER_VALUES = {
    "kernel": kernels.dynamic("x[v]"),
    "cases": (Case((Arg("float32", ("n",)),) * 2, 7),),
    "variables": {"n": "int32"},
    "bounds": ("n <= 4096",),
    "samples": ({"n": 3},),
    "target": Target("llvm"),
    "schedule": "fallback",
    "schedules": {"s": "def schedule(sch):\n    pass\n"},
    "tuned_at": {"s": {"n": 4}},
    "pass_context": {"disabled_pass": ["tirx.UnrollLoop"]},
    "tir_pipeline": "tirx",
    "real_calls": (RealCalls(0, {"n": 131}, 3),),
    "must_be_finite": True,
    "reference": "def reference(x):\n    return x\n",
    "inputs": StoredInputs(npz=("AAAA",)),
    "expected_failure": Failure(Stage.BUILD, Cause(("no",), "no")),
}
FIELDS = [each.name for part in (Reproducer, Pair) for each in fields(part)]


@pytest.mark.parametrize("name", sorted(set(FIELDS) - {"pair", "module", *NO_CHANGE}))
def test_a_change_in_any_field_shows(name, cli, save):
    old, change = reproducer_of(kernels.dynamic()), {name: OTHER_VALUES[name]}
    if hasattr(old, name):
        new = replace(old, **change)
    else:
        new = replace(old, pair=replace(old.pair, **change))
    paths = [save(Renderer().render(r), f"{n}/k.py") for n, r in enumerate([old, new])]
    code, out, _ = cli("diff", *paths, "--json", "-")
    [kernel] = json.loads(out)["kernels"]
    assert code == 1
    assert len(kernel["changes"]) == 1
    if name != "inputs":
        assert cli("textconv", paths[0])[1] != cli("textconv", paths[1])[1]


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [("RTOL = ", "RTOL = 1e-9  # ", "module"), ("R.min(", "R.max(", "body")],
)
def test_so_does_one_in_an_operators_script(old, new, change, cli, save):
    frozen = ROOT / "tests/formats/2/findings/operator.txt"
    cli("upgrade", path := save(frozen.read_text(), "operator_Min.py"))
    out = cli("diff", frozen, edit(path, old, new), "--json", "-")[1]
    assert list(json.loads(out)["kernels"][0]["changes"]) == [change]


@pytest.mark.filterwarnings("error")
def test_a_module_that_is_stored_as_json_differs_without_its_lines(cli, save):
    frozen = ROOT / "tests/formats/2/findings/pass_as_json.txt"
    text = frozen.read_text().replace('"value":2}', '"value":3}', 1)
    code, out, _ = cli("diff", frozen, save(text, "pass.py"))
    assert code == 1
    assert "root_index" not in out


def test_a_kernel_that_is_resized_and_renumbered_is_still_that_kernel(changes):
    def model(size, *names):
        exp, *others = names
        members = [kernels.elementwise("T.exp(x[v])", exp, size)]
        members += [kernels.elementwise("x[0] + x[v]", name, size) for name in others]
        return kernels.module(*members, kernels.calling(*names, size=size))

    assert changes(model(64, "fused1"), model(96, "fused2", "fused1")) == {
        ("main_fused1.py", "main_fused2.py"): ["renamed", "body", "shapes"],
        (None, "main_fused1.py"): ["added"],
    }
