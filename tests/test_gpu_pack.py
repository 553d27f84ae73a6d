"""The command that compares a card with the emulator, against tools that only pretend."""

import os
import shutil
import subprocess

from .support import ROOT

# Each .cu file here is a shell script, so that compiling it is copying it.
TOOLS = {
    "nvcc": 'cp "$4" "$6" && chmod +x "$6"',
    "compute-sanitizer": 'echo "ERROR SUMMARY: $(grep -c "# $2" "$5") errors"',
    "ncu": """echo '"0","k","gpu__time_duration.sum","ns","2,500"'""",
}
FILES = {
    "layer-agrees": ("clean", "all", "echo n=1: 2.40 us, matched"),
    "layer-wrong": ("clean", "all", "echo n=1: mismatched; exit 1"),
    "right-racy": ("clean", "all", "# racecheck"),
    "hazard-seen": ("bounds", "memcheck", "exit 1 # memcheck"),
    "hazard-unseen": ("race", "racecheck", ""),
    "hazard-local": ("bounds", "none", ""),
}


def test_it_prints_just_the_disagreements(tmp_path):
    shutil.copy(ROOT / "benchmarks/gpu_run.sh", tmp_path / "run.sh")
    for name, body in TOOLS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    for name, (_, _, body) in FILES.items():
        (tmp_path / f"{name}.cu").write_text(f"#!/bin/sh\n{body}\n")
    rows = [
        f"{name}\t{verdict}\t{tool}\n" for name, (verdict, tool, _) in FILES.items()
    ]
    (tmp_path / "emulator.tsv").write_text("".join(rows))

    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", tmp_path / "run.sh"], env=env, capture_output=True, text=True
    )
    named = {
        line.split()[1]
        for line in done.stdout.splitlines()
        if line.startswith("DISAGREE")
    }
    assert (done.returncode, named) == (
        1,
        {"layer-wrong:", "right-racy:", "hazard-unseen:"},
    )
    assert "layer-agrees  2.40  2.5" in done.stdout
