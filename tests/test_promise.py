"""What a release offered is still there. Things may be added, but none changed or lost."""

import json

import pytest

from . import interface
from .support import ROOT

RELEASE = ROOT / "tests/formats/1"
PROMISED = json.loads((RELEASE / "interface.json").read_text())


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


@pytest.fixture(params=["frozen", "fresh"])
def subject(request, tmp_path_factory):
    if request.param == "frozen":
        return RELEASE / "subject.txt"
    return interface.generate_subject(tmp_path_factory.mktemp("subject"))


def test_a_broken_promise_is_noticed():
    promised = {"run": {"--seed": 0, "--cold": 1}}
    assert broken(promised, {"run": {"--seed": 0, "--cold": 1, "--new": 2}}) == []
    assert broken(promised, {"run": {"--seed": 5}}) == [
        "/run/--seed: 0 is now 5",
        "/run/--cold is gone",
    ]


def test_flags_of_every_verb():
    now = interface.verb_flags()
    assert broken(PROMISED["verbs"], now) == []
    for verb, promised in PROMISED["verbs"].items():
        added = now[verb].keys() - promised.keys()
        assert [flag for flag in added if now[verb][flag]["required"]] == []


def test_public_names_and_signatures():
    now = interface.public_names()
    assert broken(PROMISED["names"], now) == []
    for name, promised in PROMISED["names"].items():
        added = now[name].keys() - promised.keys()
        assert [
            each for each in added if now[name][each]["default"] == "required"
        ] == []


def test_flags_of_a_script(subject):
    assert broken(PROMISED["script"], interface.script_flags(subject)) == []


@pytest.mark.parametrize("situation", PROMISED["situations"])
def test_exit_code_and_result_keys_of_a_script(subject, situation, tmp_path):
    now = interface.script_outcome(subject, situation, tmp_path)
    assert broken(PROMISED["situations"][situation], now) == []


@pytest.mark.parametrize("name", PROMISED["commands"])
def test_exit_code_and_json_keys_of_a_verb(subject, name, tmp_path):
    now = interface.command_outcome(subject, name, tmp_path)
    assert broken(PROMISED["commands"][name], now) == []
