"""`reprogen upgrade`, and what is stored with a release."""

import shutil
from dataclasses import replace

import pytest

import reprogen
from reprogen.script.layout import FORMAT, HARNESS_END, HARNESS_START, MARKER, OWN_TEXT
from reprogen.script.opening import open_kernel
from reprogen.script.read import read_file
from reprogen.script.render import Renderer
from reprogen.script.seal import is_unedited, sealed, unsealed

from .. import kernels
from ..support import ROOT, add_to_harness, edit, run_cold, run_plain

FROZEN = sorted((ROOT / "tests/formats").iterdir())


@pytest.mark.parametrize("name", ["script.txt", "subject.txt"])
@pytest.mark.parametrize("release", FROZEN, ids=lambda path: path.name)
def test_a_released_script_opens_whole_and_upgrades(release, name, cli, cpu, tmp_path):
    path = shutil.copy(release / name, tmp_path / "kernel.py")
    before = read_file(path)
    assert cli("run", path, "--target", "llvm", "--max-time", 0)[0] == 0
    assert cli("upgrade", path)[0] == 0
    after = read_file(path)
    assert after == replace(
        before, schedules=after.schedules, reference=after.reference
    )
    assert cli("diff", release / name, path)[0] == 0
    assert path.read_text() == Renderer().render(open_kernel(path))
    assert f"\nFORMAT = {FORMAT}\n" in path.read_text()
    assert cpu(path).checks == {"matched"}


@pytest.mark.parametrize("release", FROZEN, ids=lambda path: path.name)
def test_a_released_result_opens(release, cli):
    code, out, _ = cli("compare", release / "result.json", release / "result.json")
    assert code == 0
    assert "1.000" in out


def test_edits_are_kept(script, cli, cpu):
    path = script(kernels.dynamic())
    edit(path, "x[v] * T.float32(2.0)", "T.log(x[v])")
    edit(path, '1}, {"n": 131}, {"n": 512}, {"n": 2048}]', '1}, {"n": 77}]  # my sizes')
    edited = add_to_harness(path, "MY_PATCH = True").read_text()
    code, out, _ = cli("upgrade", path.parent)
    assert code == 0
    assert ".py.orig" in out
    rows = [(row["variables"], row["check"], row["reason"]) for row in cpu(path).rows]
    assert rows == [({"n": n}, "matched", None) for n in (1, 77)]
    assert "# my sizes" in path.read_text()
    assert "MY_PATCH" not in path.read_text()
    assert path.with_suffix(".py.orig").read_text() == edited
    assert "0 upgraded" in cli("upgrade", path)[1]
    assert cli("generate", "model.py", "-o", path.parent)[0] == 2


def test_an_older_job_is_written_again(script, cli):
    path = script(kernels.elementwise("T.log(x[v])"))
    fresh = path.read_text()
    path.write_text(sealed(unsealed(fresh).replace("Ordinary values", "Older words")))
    assert "1 upgraded" in cli("upgrade", path)[1]
    assert path.read_text() == fresh


OWN_STEP = "    print('my own step')\n    from tvm.s_tir import dlight as dl\n"


@pytest.mark.parametrize("kernel_too", [False, True])
def test_an_edited_step_stays(kernel_too, script, cli, cpu):
    path = script(kernels.dynamic())
    edit(path, "    from tvm.s_tir import dlight as dl\n", OWN_STEP)
    if kernel_too:
        edit(path, "x[v] * T.float32(2.0)", "T.log(x[v])")
    assert cli("upgrade", path)[0] == 0
    outcome = cpu(path)
    assert "my own step" in outcome.text
    assert {row["reference"] for row in outcome.rows} == {"numpy"}
    assert outcome.checks == {"matched"}


def test_an_edited_round_stays_while_the_kernel_is_the_same(script, cli):
    path = edit(script(kernels.dynamic()), "uniform(-1, 1)}", "uniform(-3, 3)}")
    cli("upgrade", path)
    assert "uniform(-3, 3)" in path.read_text()


@pytest.mark.parametrize("release", FROZEN, ids=lambda path: path.name)
def test_edits_to_a_released_script_are_kept(release, cli, cpu, save):
    path = save(
        "#!/usr/bin/env python\n" + (release / "script.txt").read_text(), "k.py"
    )
    edit(path, "\nSCHEDULE = ", "\n# Why this one\nMINE = 7\nSCHEDULE = ")
    edit(path, '"nvidia/geforce-rtx-3070"\n', '"llvm"  # my laptop\n')
    edit(path, "Made by reprogen.\n", "Made by reprogen.\n\nSee ticket 12.\n")
    edit(path, '"apache-tvm==0.27.0.post1"', '"apache-tvm==0.26.0"')
    assert cli("upgrade", path)[0] == 0
    top = path.read_text().partition("\nKERNEL = ")[0]
    kept = ["# Why this one\nMINE = 7", "# my laptop", "See ticket 12.", "tvm==0.26.0"]
    assert [each for each in kept if each not in top] == []
    assert top.startswith("#!/usr/bin/env python\n")
    assert "ANALYSIS" not in path.read_text()
    assert cpu(path).checks == {"matched"}


@pytest.mark.parametrize("name", ["kernel", "operator", "pass", "pass_as_json"])
def test_a_released_finding_upgrades(name, cli, save):
    frozen = ROOT / f"tests/formats/2/findings/{name}.txt"
    path = save(frozen.read_text(), "finding.py")
    assert cli("upgrade", path)[0] == 0
    assert cli("diff", frozen, path)[0] == 0
    assert OWN_TEXT not in path.read_text()
    assert "same failure" in run_plain(path).text


@pytest.fixture
def own_templates(tmp_path):
    """Copies of the templates, with text added to both parts of a script."""
    folder = tmp_path / "templates"
    folder.mkdir()
    for name, added in (
        ("script.py.j2", "# Property of the kernel team\n"),
        ("harness.py.j2", "\n# Ask the kernel team first\n"),
    ):
        (folder / name).write_text((ROOT / "templates" / name).read_text() + added)
    return folder


@pytest.fixture
def generate(cli, save, tmp_path):
    def with_templates(kernel, folder):
        options = ["--target", "llvm", "--template-dir", folder]
        assert cli("generate", save(kernel), *options)[0] == 0
        [path] = (tmp_path / "generated").glob("*.py")
        return path

    return with_templates


def has_own_text(path):
    text = path.read_text()
    return "Property of the kernel team" in text and "Ask the kernel team" in text


def test_upgrade_keeps_a_templates_text(generate, cli, own_templates):
    path = generate(kernels.dynamic(), own_templates)
    fresh = path.read_text()
    path.write_text(sealed(unsealed(fresh).replace("WIDEST_RTOL", "AN_OLDER_NAME")))
    assert "1 upgraded" in cli("upgrade", path)[1]
    assert path.read_text() == fresh
    assert has_own_text(path)


def test_tune_keeps_a_templates_text(generate, cli, own_templates):
    path = generate(kernels.matmul(4, 16, 16, "float32").script(), own_templates)
    options = ["--database", "db", "--few-shot", 1, "--max-time", 0]
    assert cli("tune", path, *options)[0] == 0
    assert "tuned" in read_file(path).schedules
    assert has_own_text(path)
    assert is_unedited(path.read_text())


def test_a_script_of_format_1_is_kept_beside_its_upgrade(cli, save):
    text = (FROZEN[0] / "script.txt").read_text()
    cli("upgrade", path := save(text, "kernel.py"))
    assert path.with_suffix(".py.orig").read_text() == text


def test_amending_a_script_of_format_1_keeps_it_even_with_force(cli, save, tmp_path):
    text = (FROZEN[0] / "script.txt").read_text() + "# my note\n"
    path, _ = save(text, "kernel.py"), save(
        "def nothing(*_):\n    return None\n", "own.py"
    )
    cli("generate", path, "--reference", "own.py:nothing", "--force")
    assert path.with_suffix(".py.orig").read_text() == text


@pytest.fixture
def older_folder(save):
    """Two scripts of format 2 that share their harness."""
    upper, marker, lower = (
        (FROZEN[1] / "script.txt").read_text().partition(f"{MARKER}\n")
    )
    harness, end, main = unsealed(lower).partition(HARNESS_END)
    save(
        sealed(f"from __future__ import annotations\n{harness}{end}\n"),
        "old/_harness.py",
    )
    stub = f"{HARNESS_START}E402\nimport sys\nfrom _harness import main\n"
    for name in "ab":
        path = save(sealed(upper + marker + stub + end + main), f"old/{name}.py")
    return path.parent


def test_a_script_that_shares_an_older_harness_is_not_amended(older_folder, cli, save):
    before = (older_folder / "a.py").read_text()
    save("def twice(x):\n    return 2 * x\n", "own.py")
    assert cli("generate", older_folder / "a.py", "--reference", "own.py:twice")[0] == 2
    assert (older_folder / "a.py").read_text() == before


def test_all_that_share_a_harness_are_upgraded_together(older_folder, cli):
    assert cli("upgrade", older_folder / "a.py")[0] == 0
    assert run_cold(older_folder / "b.py", "--target", "llvm").checks == {"matched"}


def test_or_none_is(older_folder, cli):
    edit(older_folder / "a.py", "BOUNDS = []", 'BOUNDS = ["open()"]')
    before = {path: path.read_text() for path in older_folder.iterdir()}
    assert cli("upgrade", older_folder)[0] == 2
    assert {path: path.read_text() for path in older_folder.iterdir()} == before


def test_generate_leaves_them_the_harness_that_they_need(older_folder, cli, save):
    model = save(kernels.dynamic(), "another.py")
    assert cli("generate", model, "-o", older_folder, "--shared-harness")[0] == 2
    assert run_cold(older_folder / "b.py", "--target", "llvm").code == 0


@pytest.mark.parametrize("name", ["script.py.j2", "harness.py.j2"])
def test_a_copy_of_a_template_of_format_2_is_refused(name, cli, save):
    template = save((FROZEN[1] / "templates" / name).read_text(), f"own/{name}")
    code, _, err = cli(
        "generate", save(kernels.dynamic()), "--template-dir", template.parent
    )
    assert code == 2
    assert "template" in err


def test_a_broken_kernel_stops_no_other_script(save, cli, tmp_path):
    model = kernels.chain(a="x[v]", b="T.sin(x[v])")
    broken, other = reprogen.generate(save(model), tmp_path / "out")
    before = edit(broken, "for i in", "for for").read_text()
    edit(other, "T.sin(", "T.log(")
    code, out, err = cli("upgrade", "out")
    assert code == 2
    assert "1 upgraded" in out
    assert "main_a.py" in err
    assert broken.read_text() == before
