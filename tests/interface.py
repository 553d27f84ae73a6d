"""Observes reprogen from outside: its flags, public names, exit codes and JSON keys.

What a release showed is frozen in formats/N/interface.json. To freeze one, run
``python -m tests.interface FOLDER`` with that release installed.
"""

import argparse
import contextlib
import inspect
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import reprogen
from reprogen.cli import main

from . import kernels
from .support import replacing_schedule

CPU = ["--target", "llvm"]
# Python's own options, and the script's.
SITUATIONS = {
    "pass": ([], CPU),
    "mismatch": ([], [*CPU, "--schedule", "wrong"]),
    "crash": ([], [*CPU, "--schedule", "crash"]),
    "hang": ([], [*CPU, "--schedule", "hang", "--timeout", "5"]),
    "exception": ([], [*CPU, "--schedule", "raises"]),
    "no GPU": ([], []),
    "no TVM": (["-S"], []),
    "bad usage": ([], ["--target", "lvm"]),
    "report": ([], [*CPU, "--schedule", "wrong", "--report"]),
    "within the baseline": ([], [*CPU, "--baseline", "slow.json"]),
    "slower than the baseline": ([], [*CPU, "--baseline", "fast.json"]),
}
COMMANDS = {
    "list": ["list", "kernel.py"],
    "run": ["run", "kernel.py", *CPU, "--max-time", "0"],
    "run, a mismatch": ["run", "kernel.py", *CPU, "--schedule", "wrong"],
    "run, no GPU": ["run", "kernel.py", "--no-cache"],
    "diff": ["diff", "kernel.py", "other.py"],
    "compare": ["compare", "kernel.py", "other.py", *CPU, "--threshold", "10000%"],
}


def doubled(x):
    return x * 2


def generate_subject(folder):
    """A script with a stored schedule for each way to fail, a reference and inputs."""
    kernel = kernels.dynamic()
    endless = "for j in range(T.int64(1 << 50)):\n                y[v] = T.cos(y[v])"
    sources = {
        "wrong": replacing_schedule(kernels.dynamic("x[v]")),
        "crash": replacing_schedule(kernels.dynamic("x[v * T.int64(1 << 40)]")),
        "hang": replacing_schedule(
            kernel.replace("y[v] = x[v] * T.float32(2)", endless)
        ),
        "raises": "def schedule(sch):\n    raise ValueError('no schedule fits')\n",
    }
    for name, source in (sources | {"model": kernel}).items():
        (folder / f"{name}.py").write_text(source)
    [path] = reprogen.generate(
        folder / "model.py",
        folder / "out",
        schedules={name: f"{folder / name}.py:schedule" for name in sources},
        inputs={"x": np.arange(1, 9, dtype="float32")},
        reference=doubled,
    )
    return path


class _Parsing(Exception):
    pass


def _parser_of(start):
    """The parser that `start` would read its command line with."""

    def stop(parser, *_):
        raise _Parsing(parser)

    with mock.patch.object(argparse.ArgumentParser, "parse_args", stop):
        try:
            start()
        except _Parsing as stopped:
            return stopped.args[0]
    raise AssertionError("no command line was parsed")


def _flags(parser):
    flags, positionals = {}, []
    for action in parser._actions:
        facts = {
            "nargs": action.nargs,
            "required": action.required,
            "default": str(action.default) if action.default else None,
            "repeats": isinstance(action, argparse._AppendAction),
            "choices": dict.fromkeys(action.choices or (), True),
        }
        flags.update(dict.fromkeys(action.option_strings, facts))
        if not action.option_strings:
            positionals.append(action.nargs)
    return flags | {"positionals": positionals}


def verb_flags():
    verbs = _parser_of(lambda: main([]))._subparsers._group_actions[0].choices
    return {name: _flags(parser) for name, parser in verbs.items()}


def script_flags(path):
    return _flags(_parser_of(lambda: runpy.run_path(str(path), run_name="__main__")))


def _parameters(function):
    """A keyword-only parameter may move. Any other keeps its place."""
    return {
        name: {
            "kind": each.kind.name,
            "place": None if each.kind is each.KEYWORD_ONLY else place,
            "default": "required" if each.default is each.empty else repr(each.default),
        }
        for place, (name, each) in enumerate(
            inspect.signature(function).parameters.items()
        )
    }


def public_names():
    names = {}
    for name in reprogen.__all__:
        value = getattr(reprogen, name)
        if not inspect.isclass(value):
            names[name] = _parameters(value)
            continue
        names[name] = {"bases": {base.__name__: True for base in value.__mro__}}
        for method in vars(value):
            if not method.startswith("_"):
                names[f"{name}.{method}"] = _parameters(getattr(value, method))
    return names


def _keys(value, path=""):
    """Every path into a JSON value, with the kind of what is there."""
    if isinstance(value, dict):
        children = [(f"{path}.{key}", each) for key, each in value.items()]
    elif isinstance(value, list):
        children = [(f"{path}[]", each) for each in value]
    else:
        children = []
    kind = "number" if type(value) in (int, float) else type(value).__name__
    keys = {path: kind}
    for child_path, child in children:
        keys.update(_keys(child, child_path))
    return keys


def _observe(command, folder):
    """`command` takes --json. Its GPUs are hidden, and it runs in `folder`."""
    saved = folder / "result.json"
    saved.unlink(missing_ok=True)
    done = subprocess.run(
        [*command, "--json", saved],
        cwd=folder,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    result = json.loads(saved.read_text()) if saved.exists() else {}
    keys = _keys(result)
    for path in list(keys):
        if path.endswith(".driver"):  # a number, or null on a machine with no driver
            keys[path] = "present"
    return {
        "exit code": done.returncode,
        "values": {key: result.get(key) for key in ("format", "status", "stage")},
        "headings": [line for line in done.stdout.splitlines() if line[:4] == "### "],
        "keys": keys,
    }


def script_outcome(script, situation, folder):
    """The script runs in a folder of its own, where importing reprogen fails."""
    python_options, options = SITUATIONS[situation]
    (folder / "reprogen.py").write_text("raise ImportError('not installed')")
    python = ["env", f"PYTHONPATH={folder}", sys.executable, *python_options]
    command = [*python, script, "--max-time", "0"]
    if "--baseline" in options:
        _observe([*command, *CPU], folder)
        result = json.loads((folder / "result.json").read_text())
        for name, seconds in (("slow.json", 100.0), ("fast.json", 1e-15)):
            result["measurements"][0]["median"] = seconds
            (folder / name).write_text(json.dumps(result))
    return _observe([*command, *options], folder)


def report_outcome(script, folder):
    """From format 3 on, `run` writes the report. Its result is one level down."""
    run = [sys.executable, "-m", "reprogen", "run", script, *SITUATIONS["report"][1]]
    reported = _observe(run, folder)
    same = {key: reported[key] for key in ("exit code", "headings")}
    return script_outcome(script, "mismatch", folder) | same


def command_outcome(script, name, folder):
    shutil.copy(script, folder / "kernel.py")
    other = script.read_text().replace('"calls": 0', '"calls": 3')
    (folder / "other.py").write_text(other)
    return _observe([sys.executable, "-m", "reprogen", *COMMANDS[name]], folder)


@contextlib.contextmanager
def _scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def freeze(destination):
    script = destination.resolve() / "subject.txt"
    with _scratch() as folder:
        shutil.copy(generate_subject(folder), script)
    frozen = {
        "verbs": verb_flags(),
        "script": script_flags(script),
        "names": public_names(),
        "situations": {},
        "commands": {},
    }
    for situation in SITUATIONS:
        with _scratch() as folder:
            frozen["situations"][situation] = script_outcome(script, situation, folder)
    for name in COMMANDS:
        with _scratch() as folder:
            frozen["commands"][name] = command_outcome(script, name, folder)
    (destination / "interface.json").write_text(json.dumps(frozen, indent=1) + "\n")


if __name__ == "__main__":
    freeze(Path(sys.argv[1]))
