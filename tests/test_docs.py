"""The transcripts in the docs are what the commands print, and the excerpts are real.

In both, `...` stands for any text, or on a line of its own for any lines.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .support import ROOT

PAGES = ["README.md", "docs/tutorial.md"]


def blocks(page, language):
    return re.findall(
        rf"(?ms)^(`{{3,}}){language}\n(.*?)^\1$", (ROOT / page).read_text()
    )


def steady(line):
    """Without what depends on the machine: its CPU, its times, and how many cores searched."""
    line = re.sub(r"CPU \(\S+\)|\d+ candidates", "?", " ".join(line.split()))
    return (
        re.sub(r"[\d.]+( [um]s|%)?", "?", line)
        if re.search(r"\d [um]s\b", line)
        else line
    )


def first_missing(shown, real):
    """The first of the shown lines that isn't next in the real text."""
    lines, may_skip = [steady(line) for line in real.split("\n") if line.strip()], False
    for line in [steady(each) for each in shown.split("\n") if each.strip()]:
        if line == "...":
            may_skip = True
            continue
        pattern = ".*".join(map(re.escape, line.split("...")))
        places = [n for n, each in enumerate(lines) if re.fullmatch(pattern, each)]
        if not places or (places[0] and not may_skip):
            return line
        lines, may_skip = lines[places[0] + 1 :], False
    return None if may_skip or not lines else f"(the end, before {lines[0]})"


def test_a_line_that_differs_is_noticed():
    assert first_missing("a ...\n...\nd", "a b\nc\nd") is None
    assert first_missing("a\nc", "a\nb\nc") == "c"
    assert first_missing("a", "a\nb") == "(the end, before b)"


@pytest.mark.slow
@pytest.mark.usefixtures("standin_env")  # which skips where the emulator can't be built
@pytest.mark.parametrize("page", PAGES)
def test_each_command_prints_what_the_page_shows(page, tmp_path):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | {
        "PATH": path,
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONUNBUFFERED": "1",
    }
    transcript = "".join(text for _, text in blocks(page, "console"))
    steps = [each.partition("\n") for each in re.split(r"(?m)^\$ ", transcript)[1:]]
    assert len(steps) > 3
    for command, _, shown in steps:
        if " emulate " in command:  # which poses as the first card
            env.pop("CUDA_VISIBLE_DEVICES")
        done = subprocess.run(
            f"{command} 2>&1", shell=True, cwd=tmp_path, env=env, stdout=subprocess.PIPE
        )
        env["CUDA_VISIBLE_DEVICES"] = ""
        assert first_missing(shown, done.stdout.decode()) is None, done.stdout.decode()


@pytest.mark.parametrize(
    ("page", "file"),
    [
        ("README.md", "generated/decode_matmul.py"),
        ("docs/script-format.md", "generated/decode_softmax.py"),
        ("docs/tutorial.md", "docs/examples/model.py"),
    ],
)
def test_the_first_excerpt_is_from_the_file(page, file):
    _, excerpt = blocks(page, "python")[0]
    assert first_missing(excerpt, (ROOT / file).read_text()) is None


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "CHANGELOG.md",
        *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md")),
    ],
)
def test_every_link_leads_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", (ROOT / page).read_text()):
        file, _, anchor = link.partition("#")
        target = (ROOT / page).parent / file if file else ROOT / page
        text = target.read_text() if anchor and target.is_file() else ""
        headings = re.findall(r"(?m)^#+ (.*)", text)
        anchors = [
            re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
        ]
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(link)
    assert broken == []
