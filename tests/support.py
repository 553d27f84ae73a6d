"""Running generated scripts as their users do, with reprogen not importable."""

import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import cloudpickle

from reprogen.engine.pool import Pool
from reprogen.frontend.extract.cases import make_pair
from reprogen.generation.assemble import assemble
from reprogen.generation.settings import Settings
from reprogen.script.layout import HARNESS_END

ROOT = Path(__file__).parents[1]
QUICK = ["--max-time", "0.01"]
cloudpickle.register_pickle_by_value(sys.modules[__name__])


@dataclass
class Outcome:
    code: int
    text: str
    result: dict | None

    @property
    def verdict(self):
        return self.code, self.result["status"], self.result["stage"]

    @property
    def rows(self):
        return self.result["measurements"]

    @property
    def checks(self):
        return {row["check"] for row in self.rows}


def _as_main(script, arguments, env, log):
    os.environ.update(env)
    for name in [name for name in sys.modules if name.split(".")[0] == "reprogen"]:
        sys.modules[name] = None
    with open(log, "w", buffering=1) as file:
        sys.stdout = sys.stderr = file
        sys.argv = [script, *arguments]
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as stop:
            return stop.code
    return None


def _outcome(start):
    with tempfile.TemporaryDirectory() as folder:
        saved, log = Path(folder, "result.json"), Path(folder, "log")
        code = start([*QUICK, "--json", str(saved)], log)
        return Outcome(
            code,
            log.read_text(),
            json.loads(saved.read_text()) if saved.exists() else None,
        )


class Machine:
    """Runs a script's real `__main__` in a process that has already imported TVM."""

    def __init__(self, env):
        self.env = env
        with mock.patch.dict(os.environ, env):
            self.pool = Pool()

    def __call__(self, script, *arguments, **env):
        env = {name: str(value) for name, value in env.items()}
        return _outcome(
            lambda first, log: self.pool.call(
                _as_main, str(script), [*first, *map(str, arguments)], env, str(log)
            )
        )


def run_cold(script, *arguments, python=(sys.executable,), env=None):
    """`python SCRIPT` from nothing, in the script's own folder."""

    def start(first, log):
        with log.open("w") as file:
            command = [*map(str, python), str(script), *first, *map(str, arguments)]
            done = subprocess.run(
                command,
                stdout=file,
                stderr=file,
                cwd=script.parent,
                env=os.environ | (env or {}),
            )
        return done.returncode

    return _outcome(start)


def run_plain(script):
    """A script with no flags, where reprogen can't be imported."""
    code = "import runpy, sys; sys.modules['reprogen'] = None; runpy.run_path(sys.argv.pop(), run_name='__main__')"
    command = [sys.executable, "-c", code, str(script)]
    done = subprocess.run(command, capture_output=True, text=True)
    return Outcome(done.returncode, done.stdout + done.stderr, None)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    return path


def add_to_harness(path, code):
    """`code` runs after all of the harness is defined, and before its main."""
    return edit(path, f"\n{HARNESS_END}\n", f"\n{code}\n{HARNESS_END}\n")


def replacing_schedule(kernel):
    """A stored schedule that swaps the kernel for another: a miscompile made to order."""
    return (
        "def schedule(sch):\n"
        f"    func = tvm.script.from_source({kernel!r})\n"
        '    return s_tir.Schedule(func.with_attr("global_symbol", "main"))\n'
    )


def reproducer_of(kernel):
    return assemble(make_pair("m", "kernel", kernel, None), "kernel.py", Settings())[0]


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.run(
        ["git", *identity, *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def program_in(report):
    """The one Python block of a finding's report, as a file beside it."""
    [code] = re.findall(r"(?ms)^```python\n(.*?)^```$", Path(report).read_text())
    path = Path(report).with_suffix(".program")
    path.write_text(code)
    return path
