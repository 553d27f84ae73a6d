"""Damaged caches, closed pipes, full disks and signals cost no result and leave no litter."""

import json
import os
import pwd
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from tvm.s_tir import meta_schedule as ms

import reprogen
from reprogen.bench.tune.search import Tuner
from reprogen.emulator import toolchain
from reprogen.model.ranking import Suite, Unfinished
from reprogen.report.suite_tables import as_junit
from reprogen.report.suite_text import suite_lines
from reprogen.script.opening import open_kernel
from reprogen.script.read import read_file
from reprogen.system.files import cache_folder

from .. import kernels
from ..bench.test_suite import MADE_UP
from ..bench.test_tuning import filled
from ..support import QUICK, ROOT, edit

REPROGEN = [sys.executable, "-m", "reprogen"]
A_SCRIPT = ROOT / "generated/decode_softmax.py"


@pytest.fixture
def simple(script):
    return script(kernels.dynamic(), target="llvm", variables={"n": [5]})


def test_a_damaged_build_is_made_again(simple, cli, tmp_path, monkeypatch):
    def run():
        code, out, _ = cli("run", simple, *QUICK, "--json", "-")
        [result] = json.loads(out)["results"]
        return code, bool(result["builds"][0]["cached"]), len(result["warnings"])

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert run() == (0, False, 0)
    [library] = (tmp_path / "cache/reprogen/builds").glob("*.so")
    library.write_bytes(library.read_bytes()[:6000])
    assert run() == (0, False, 1)
    assert run() == (0, True, 0)


def test_a_damaged_kernel_of_the_emulator_is_made_again(standin_env):
    library = toolchain.kernel_library("int answer() { return 42; }")
    whole = library.read_bytes()
    library.write_bytes(whole[:600])
    assert toolchain.kernel_library("int answer() { return 42; }").read_bytes() == whole


@pytest.mark.parametrize("bad", ["file/r.json", "folder", "/proc/no/r.json"])
def test_outputs_are_checked_before_the_run(bad, cli, cpu, simple, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    code, _, err = cli("run", simple, "--json", bad, "--csv", "ok.csv")
    assert code == 2
    assert f"{bad}: can't be written" in err
    assert "[1/1]" not in err
    outcome = cpu(simple, "--json", tmp_path / bad.replace("file", "missing"))
    assert outcome.code == 2
    assert "--json" in outcome.text
    assert "PASSED" not in outcome.text


def into_a_closed_pipe(*command):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        return subprocess.run(command, stdout=pipe, stderr=pipe).returncode


def test_a_closed_pipe_costs_no_file(simple, tmp_path):
    own, whole = tmp_path / "own.json", tmp_path / "whole.json"
    assert into_a_closed_pipe(sys.executable, simple, *QUICK, "--json", own) == 0
    assert into_a_closed_pipe(*REPROGEN, "run", simple, *QUICK, "--json", whole) == 141
    assert json.loads(own.read_text())["status"] == "passed"
    assert json.loads(whole.read_text())["summary"]["passed"] == 1


def talks(sch):
    print("scheduling", flush=True)


def test_a_print_into_a_closed_pipe_is_no_failed_kernel(script):
    path = script(kernels.dynamic(), target="llvm", schedules={"s": talks})
    assert into_a_closed_pipe(sys.executable, path, "--schedule", "s") == 125


@pytest.mark.parametrize(
    "command",
    [["list", A_SCRIPT], ["textconv", A_SCRIPT], ["diff", A_SCRIPT, A_SCRIPT]],
    ids=lambda command: command[0],
)
def test_a_full_disk_is_exit_2(command):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*REPROGEN, *command], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 2
    assert done.stderr.count(b"\n") == 1
    assert b"No space left" in done.stderr
    assert into_a_closed_pipe(*REPROGEN, *command) == 141


def test_a_user_without_a_home(monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", lambda _: {}["no such user"])
    assert cache_folder() == cache_folder()
    assert cache_folder().parent.is_dir()


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        (["--timeout", 9999999], 0),
        (["--cpu-budget", 1e18], 0),
        (["--rounds", 10**18], 125),
        (["--var", f"n={10**18}"], 125),
        (["--seed", 10**30], 2),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_huge_values(flags, code, simple, cpu):
    outcome = cpu(simple, *flags)
    assert outcome.code == code
    assert "Traceback" not in outcome.text


def test_huge_values_of_a_verb(cli, simple):
    for flags in (["--samples", 10**12], ["--seed", 10**30], ["--timeout", "inf"]):
        code, _, err = cli("run", simple, *flags)
        assert code == 2
        assert "give at most" in err


def test_a_sum_of_900_terms(simple, cli):
    edit(simple, "y[v] = x[v] * T.float32(2.0)", "y[v] = " + " + ".join(["x[v]"] * 900))
    assert cli("upgrade", simple)[0] == 0
    assert open_kernel(simple).analysis.numpy_kernel is None


def test_a_lack_of_memory_is_called_that(cli, save, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr("reprogen.frontend.sources.tvmscript.ast.parse", exhausted)
    code, _, err = cli("generate", save("x = [1, 2]"))
    monkeypatch.undo()
    assert code == 2
    assert "too large for the memory" in err


def test_version_and_a_useless_flag(cli, cpu, simple):
    code, out, _ = cli("--version")
    assert code == 0
    assert out.startswith("reprogen 0.")
    assert "apache-tvm 0." in out
    assert "does nothing without --baseline" in cpu(simple, "--max-slowdown=5%").text


def test_an_interrupted_ranking_names_what_was_not_reached():
    first = MADE_UP[0]
    late = Unfinished("late.py", first.model, first.relax_func)
    suite = Suite((first,), (late, Unfinished("other.py", first.model, "other")))
    assert "not in that total: late.py" in suite_lines(suite)
    counts = ElementTree.fromstring(as_junit(suite))[0].attrib
    assert (counts["tests"], counts["errors"], counts["skipped"]) == ("3", "0", "2")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("verb", "number"),
    [(None, signal.SIGTERM), ("compare", signal.SIGTERM), ("run", signal.SIGHUP)],
)
def test_a_signal_leaves_no_temporary_file(verb, number, script, tmp_path):
    path, scratch = script(kernels.ENDLESS, target="llvm"), tmp_path / "tmp"
    command = {
        None: [sys.executable, path],
        "compare": [*REPROGEN, "compare", path, path],
        "run": [*REPROGEN, "run", path, "--json", tmp_path / "r.json"],
    }[verb]
    scratch.mkdir()
    with subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as child:
        wait_until(lambda: any(scratch.rglob("log")))
        time.sleep(0.2)
        child.send_signal(number)
        assert child.wait(60) == 130
    assert not any(scratch.iterdir())
    assert (tmp_path / "r.json").exists() == (verb == "run")


def test_sigterm_leaves_no_half_written_script(cli, save, tmp_path, monkeypatch):
    model = save(kernels.dynamic())
    monkeypatch.setattr(os, "replace", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert cli("generate", model, "-o", "out")[0] == 130
    assert not any((tmp_path / "out").iterdir())


def test_a_killed_command_takes_its_own_scratch_folder_and_no_other(tmp_path, save):
    theirs, ours = save("", "theirs/work").parent, tmp_path / "ours"
    python = save(f'#!/bin/sh\nTMPDIR="{theirs}" exec "{sys.executable}" "$@"\n', "py")
    python.chmod(0o755)
    ours.mkdir()
    code = f"from reprogen.engine import Pool; import os; p = Pool(python='{python}'); p.call(int); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(ours)})
    wait_until(lambda: not any(ours.iterdir()))
    assert (theirs / "work").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_program_does_not_outlive_capture(number, tmp_path):
    program = "sleep 600 & echo $! > pid.new; mv pid.new pid; wait"
    command = [*REPROGEN, "capture", "--", "sh", "-c", program]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=env) as capture:
        wait_until((tmp_path / "pid").exists)
        wait_until(lambda: len(psutil.Process(capture.pid).children()) == 2)
        time.sleep(0.1)
        capture.send_signal(number)
    status = Path("/proc", (tmp_path / "pid").read_text().strip(), "status")
    wait_until(lambda: not status.exists() or "zombie" in status.read_text())
    assert capture.returncode == (143 if number == signal.SIGTERM else -9)


@pytest.mark.slow
def test_an_interrupted_tune_counts_its_trials(script, cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Tuner, "_choose", interrupt)
    path = script(kernels.matmul(4, 16, 16, "float32"), target="llvm")
    code, out, _ = cli("tune", path, "--database", "db", "--few-shot", 2, *QUICK)
    assert code == 130
    assert out.splitlines()[1].split()[2] == "2"


def test_a_database_that_yields_nothing_says_so(script, tmp_path):
    func, folder = kernels.matmul(4, 16, 16, "float32"), tmp_path / "db"
    folder.mkdir()
    filled(ms.database.JSONDatabase(work_dir=str(folder)), func, {2: [1.0], 4: [2.0]})
    records = folder / "database_tuning_record.json"
    records.write_bytes(records.read_bytes().replace(b"\n", b"\r"))
    [path] = reprogen.generate(folder, tmp_path / "a")
    assert "[None, 2]" in read_file(path).schedules["tuned"]
    with pytest.warns(UserWarning, match="no database has a record for any"):
        script(kernels.dynamic(), database=folder)
    records.write_bytes(b"")
    with pytest.warns(UserWarning, match="db: it has no record with a time"):
        assert reprogen.generate(folder, tmp_path / "b") == []
