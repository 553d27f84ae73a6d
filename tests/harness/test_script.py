"""A script's command line and exit codes, on a machine with no GPU."""

import json
import shutil
import subprocess
import sys

import pytest

from .. import kernels
from ..support import ROOT, add_to_harness, run_cold


def test_cold_start_beside_files_that_shadow_libraries(tmp_path):
    path = tmp_path / "decode_rms_norm.py"
    shutil.copy(ROOT / "generated" / path.name, path)
    for name in ("copy", "numpy", "tvm", "random", "reprogen"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(99)")
    done = subprocess.run(
        [sys.executable, path, "--target", "llvm", "--json", "-"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    result = json.loads(done.stdout)
    assert (
        done.returncode,
        result["format"],
        result["status"],
        result["stage"],
        result["error"],
    ) == (0, 1, "passed", None, None)
    [row] = result["measurements"]
    assert (row["check"], row["weight"]) == ("matched", 2)
    assert len(row["times"]) >= 10
    assert row["gb_per_s"] == pytest.approx(3 * 4096 * 2 / row["median"] / 1e9)
    assert "not GPU times" in done.stderr
    assert "weight x time" in done.stderr


def test_runs_where_processes_cannot_fork(script):
    no_fork = 'del os.fork\nmultiprocessing.set_start_method("spawn", force=True)'
    path = add_to_harness(script(kernels.dynamic()), no_fork)
    assert run_cold(path, "--target", "llvm").checks == {"matched"}


def test_without_tvm_it_prints_the_command(script):
    outcome = run_cold(script(kernels.dynamic()), python=(sys.executable, "-S"))
    assert outcome.verdict == (125, "skipped", None)
    assert "install" in outcome.text
    assert "apache-tvm==0.27.0.post1 apache-tvm-ffi==0.1.14.post1" in outcome.text


def test_without_a_gpu_it_compiles_and_says_so(no_gpu):
    path = ROOT / "generated/decode_matmul.py"
    outcome = no_gpu(path, "--show-cuda")
    assert outcome.verdict == (125, "skipped", None)
    assert outcome.rows == []
    for words in (
        "GEMV rule",
        "sm_86",
        "compiled, but not run, checked or timed",
        "--target native",
        "__global__",
    ):
        assert words in outcome.text
    assert no_gpu(path, "--build-only", "--target", "cuda").verdict == (
        0,
        "passed",
        None,
    )


@pytest.mark.parametrize(
    ("kernel", "stage", "words"),
    [
        (
            kernels.elementwise("T.nearbyint(x[v])", out="float16", x="float16"),
            "build",
            "hnearbyint",
        ),
        (
            kernels.elementwise("x[v]").replace(
                "    for", '    T.func_attr({"tirx.is_scheduled": True})\n    for'
            ),
            "build",
            "no device code",
        ),
        (
            kernels.prim_func('y: T.Buffer((8,), "float32")', "y[0] = T.float32(1)"),
            "schedule",
            "dlight's Matmul rule",
        ),
    ],
    ids=["compiler", "unbound", "dlight"],
)
def test_failures_have_their_stage(kernel, stage, words, script, no_gpu):
    outcome = no_gpu(script(kernel))
    assert outcome.verdict == (1, "failed", stage)
    assert words in outcome.text


def test_library_that_this_tvm_lacks(script, cpu):
    kernel = kernels.prim_func(
        'y: T.Buffer((8,), "float32")', 'T.call_packed("some.blas.gemm", y.data)'
    )
    assert cpu(script(kernel)).verdict == (125, "skipped", "run")


def aborts(sch):
    import os

    os.abort()


def test_crashes_and_hangs_are_results(script, cpu):
    outcome = cpu(script(kernels.dynamic(), schedules={"s": aborts}, schedule="s"))
    assert outcome.verdict == (1, "failed", "schedule")
    assert "SIGABRT" in outcome.text
    wild = kernels.elementwise("x[T.Cast('int64', v) * T.int64(1 << 40)]")
    outcome = cpu(script(wild))
    assert outcome.verdict == (1, "failed", "run")
    assert "SIGSEGV" in outcome.text
    outcome = cpu(script(kernels.ENDLESS), "--timeout", 2)
    assert outcome.verdict == (1, "failed", "run")
    assert "hang" in outcome.text


def test_one_build_serves_all_samples_and_the_budget_skips_large_ones(script, cpu):
    path = script(kernels.matmul(None, 256, 256))
    outcome = cpu(path, "--cpu-budget", 0)
    assert len(outcome.result["builds"]) == 1
    assert outcome.code == 0
    assert [(row["variables"]["n"], row["check"]) for row in outcome.rows] == [
        (1, "matched"),
        (131, "not checked"),
        (512, "not checked"),
        (2048, "not checked"),
    ]
    assert "--cpu-budget" in outcome.rows[1]["reason"]
    unchecked = cpu(path, "--var", "n=3,5", "--no-check")
    assert [row["variables"]["n"] for row in unchecked.rows] == [
        3,
        5,
    ]
    assert "RAN, NOT CHECKED" in unchecked.text


@pytest.mark.parametrize(
    "options",
    [
        ["--var", "q=1"],
        ["--var", "n=-1"],
        ["--target", "nvidia/x"],
        ["--schedule", "x"],
        ["--rounds", "0"],
        ["--rtol", "nan"],
    ],
)
def test_bad_usage(options, script, no_gpu):
    outcome = no_gpu(script(kernels.dynamic()), *options)
    assert outcome.code == 2
    assert "Traceback" not in outcome.text


def test_a_target_for_another_cpu_is_built_but_not_run(script, no_gpu):
    outcome = no_gpu(
        script(
            kernels.dynamic(), target={"kind": "llvm", "mtriple": "riscv64-linux-gnu"}
        )
    )
    assert outcome.code == 125
    assert "another CPU" in outcome.text
    assert outcome.result["builds"][0]["compiled"]


LOADS_TVM = """
from types import SimpleNamespace
from reprogen.harness.machine import load_tvm
from reprogen.harness.trial import Trial

load_tvm(Trial(SimpleNamespace(rtol=None, atol=None, schedules=[])))
import reads_its_stack
"""
READS_ITS_STACK = """
import inspect
from unittest import mock

inspect.stack()  # the first time, each frame's module has to be found
with mock.patch("inspect.ismodule", wraps=inspect.ismodule) as looked_at:
    inspect.stack()
print(looked_at.call_count)
"""


def test_reading_the_stack_in_an_import_searches_no_modules(save, tmp_path):
    """TVM does that for each of its hundreds of tensor-core intrinsics."""
    save(READS_ITS_STACK, "reads_its_stack.py")
    command = [sys.executable, save(LOADS_TVM, "program.py")]
    looked_at = int(subprocess.check_output(command, cwd=tmp_path))
    assert looked_at < 200  # one search looks at over a thousand
