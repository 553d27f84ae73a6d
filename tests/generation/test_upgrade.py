"""`reprogen upgrade`, and what is stored with a release."""

import hashlib
import shutil
from dataclasses import replace

import pytest

import reprogen
from reprogen.kernel import analysing
from reprogen.script.constants import literal
from reprogen.script.layout import FORMAT
from reprogen.script.read import read_file
from reprogen.script.render import Renderer
from reprogen.script.seal import is_unedited, sealed, unsealed

from .. import kernels
from ..support import ROOT, add_to_harness, edit

FROZEN = sorted((ROOT / "tests/formats").iterdir())


@pytest.mark.parametrize("name", ["script.txt", "subject.txt"])
@pytest.mark.parametrize("release", FROZEN, ids=lambda path: path.name)
def test_a_released_script_opens_whole_and_upgrades(release, name, cli, cpu, tmp_path):
    path = shutil.copy(release / name, tmp_path / "kernel.py")
    before = read_file(path)
    assert cli("run", path, "--target", "llvm", "--max-time", 0)[0] == 0
    assert cli("upgrade", path)[0] == 0
    after = read_file(path)
    assert after == replace(before, analysis=after.analysis)
    assert after.analysis.version == analysing.VERSION != before.analysis.version
    assert path.read_text() == Renderer().render(after)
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
    edit(path, '{"n": 131}, {"n": 512}, {"n": 2048}]', '{"n": 77}]  # my sizes')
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


def test_an_older_analysis_is_made_again(script, cli):
    path = script(kernels.elementwise("T.log(x[v])"))
    fresh, current = path.read_text(), read_file(path)
    [case] = current.analysis.cases
    older = replace(current.analysis, version=0, cases=(replace(case, work=9),))
    path.write_text(Renderer().render(replace(current, analysis=older)))
    assert "1 upgraded" in cli("upgrade", path)[1]
    assert path.read_text() == fresh


def test_the_analysis_changes_only_with_its_version():
    """If this fails, raise analysing.VERSION, so that `upgrade` analyses again."""
    scripts = sorted((ROOT / "generated").glob("*.py"))
    analyses = [replace(read_file(p).analysis, checksum=None) for p in scripts]
    digest = hashlib.sha256(repr(list(map(literal, analyses))).encode()).hexdigest()
    assert (analysing.VERSION, digest[:16]) == (6, "b1484756e6fd4107")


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
    older = unsealed(fresh).replace(f'"version": {analysing.VERSION}', '"version": 0')
    path.write_text(sealed(older.replace("WIDEST_RTOL", "AN_OLDER_NAME")))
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


def test_a_script_that_shares_an_older_harness_is_not_amended(script, cli, save):
    path = script(kernels.dynamic(), shared_harness=True)
    before = edit(path, f'"version": {analysing.VERSION}', '"version": 5').read_text()
    save("def twice(x):\n    return 2 * x\n", "own.py")
    assert cli("generate", path, "--reference", "own.py:twice")[0] == 2
    assert path.read_text() == before


@pytest.mark.parametrize("release", FROZEN[1:], ids=lambda path: path.name)
def test_copies_of_released_templates_still_give_a_script(release, generate, cpu):
    path = generate(kernels.dynamic(), release / "templates")
    assert cpu(path).checks == {"matched"}
    assert read_file(path).analysis.version == analysing.VERSION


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
