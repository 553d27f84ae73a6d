"""What a release offered is still there. Things may be added, but none changed or lost."""

import json

import pytest

import reprogen

from . import interface, models
from .support import ROOT, run_plain

RELEASES = {
    path.parent.name: json.loads(path.read_text())
    for path in sorted(ROOT.glob("tests/formats/*/interface.json"))
}
FINDINGS = sorted(ROOT.glob("tests/formats/*/findings/*.txt"))


def broken(promised, now, path=""):
    """Each promised value that is gone or different."""
    if not isinstance(promised, dict):
        return [] if promised == now else [f"{path}: {promised!r} is now {now!r}"]
    found = []
    for key, value in promised.items():
        if key in now:
            found += broken(value, now[key], f"{path}/{key}")
        else:
            found.append(f"{path}/{key} is gone")
    return found


@pytest.fixture(params=[*RELEASES, "fresh"])
def subject(request, tmp_path_factory):
    """A script, and the releases whose promises it has to keep."""
    if request.param == "fresh":
        script = interface.generate_subject(tmp_path_factory.mktemp("subject"))
        return script, list(RELEASES.values())
    return ROOT / f"tests/formats/{request.param}/subject.txt", [
        RELEASES[request.param]
    ]


@pytest.fixture(params=RELEASES)
def release(request):
    return RELEASES[request.param]


def test_a_broken_promise_is_noticed():
    promised = {"run": {"--seed": 0, "--cold": 1}}
    assert broken(promised, {"run": {"--seed": 0, "--cold": 1, "--new": 2}}) == []
    assert broken(promised, {"run": {"--seed": 5}}) == [
        "/run/--seed: 0 is now 5",
        "/run/--cold is gone",
    ]


def test_flags_of_every_verb(release):
    now = interface.verb_flags()
    assert broken(release["verbs"], now) == []
    for verb, promised in release["verbs"].items():
        added = now[verb].keys() - promised.keys()
        assert [flag for flag in added if now[verb][flag]["required"]] == []


def test_public_names_and_signatures(release):
    now = interface.public_names()
    assert broken(release["names"], now) == []
    for name, promised in release["names"].items():
        added = now[name].keys() - promised.keys()
        assert [
            each for each in added if now[name][each]["default"] == "required"
        ] == []


# A frozen script runs none of today's code, so that part can wait for .ci/run.
BY_ITSELF = pytest.mark.parametrize(
    "subject",
    [*(pytest.param(name, marks=pytest.mark.slow) for name in RELEASES), "fresh"],
    indirect=True,
)


@BY_ITSELF
def test_flags_of_a_script(subject):
    script, releases = subject
    now = interface.script_flags(script)
    gone = [line for each in releases for line in broken(each["script"], now)]
    assert set(gone) <= {"/--report is gone"}  # it is `run`'s: see the changelog


@BY_ITSELF
@pytest.mark.parametrize("situation", interface.SITUATIONS)
def test_exit_code_and_result_keys_of_a_script(subject, situation, tmp_path):
    script, releases = subject
    if situation == "report" and script.suffix == ".py":
        now = interface.report_outcome(script, tmp_path)
    else:
        now = interface.script_outcome(script, situation, tmp_path)
    promised = (each["situations"][situation] for each in releases)
    lost = [line for each in promised for line in broken(each, now)]
    assert [line for line in lost if ".peak_" not in line] == []  # they are `run`'s too


@pytest.mark.parametrize("name", interface.COMMANDS)
def test_exit_code_and_json_keys_of_a_verb(subject, name, tmp_path):
    script, releases = subject
    now = interface.command_outcome(script, name, tmp_path)
    promised = (each["commands"][name] for each in releases)
    assert [line for each in promised for line in broken(each, now)] == []


def test_keys_of_findings(tmp_path):
    promised = json.loads((ROOT / "tests/formats/2/findings.json").read_text())
    model = models.onnx_layers("Min")
    now = reprogen.verify(model, [models.values()], out_dir=tmp_path).as_json()
    assert now["format"] == promised["format"]
    assert now.keys() >= promised.keys()
    assert now["findings"][0].keys() >= promised["findings"][0].keys()
    assert now["compared"][0].keys() >= promised["compared"][0].keys()


@pytest.fixture(params=FINDINGS, ids=lambda path: path.stem)
def finding(request, save):
    return save(request.param.read_text(), "finding.py")


def test_a_released_finding_still_fails_in_its_way(finding):
    outcome = run_plain(finding)
    assert outcome.code == 1
    assert "same failure" in outcome.text


def test_a_released_finding_is_reduced_and_exported(finding, cli):
    assert cli("reduce", finding, "-o", "small.py", "--time-limit", 2)[0] == 0
    assert cli("export", "small.py", "--format", "minimal", "-o", "bug.py")[0] == 0
    assert run_plain(finding.with_name("bug.py")).code != 0


@pytest.mark.parametrize("path", ["generated/decode_matmul.py", "pyproject.toml"])
def test_the_licence_is_stated(path):
    assert "Apache-2.0" in (ROOT / path).read_text()[:1000]
