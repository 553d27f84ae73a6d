"""`export --format minimal` and `--format pytest`."""

import subprocess
import sys

import pytest
import tvm

from .. import kernels
from ..support import edit


def run_pytest(path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", path]
    return subprocess.run(command, cwd=path.parent, capture_output=True, text=True)


def drops_the_sum(sch):
    text = sch.mod["main"].script().replace("x[v] + x[v]", "x[v]")
    return s_tir.Schedule(tvm.script.from_source(text))  # noqa: F821


def test_the_test_fails_until_the_fault_is_mended(script, cli, tmp_path):
    kernel, schedules = kernels.elementwise("x[v] + x[v]"), {"s": drops_the_sum}
    path = script(kernel, target="llvm", schedules=schedules, schedule="s")
    code, _, err = cli("export", path, "--format", "pytest", "-o", "test_sum.py")
    assert code == 0
    assert "confirmed: it fails the same way" in err
    test = tmp_path / "test_sum.py"
    assert "def test_kernel():" in test.read_text()
    assert "tvm.testing.main()" in test.read_text()
    assert "pickle" not in test.read_text()
    failed = run_pytest(test).stdout
    assert "1 failed" in failed
    assert "Not equal to tolerance" in failed
    assert "1 passed" in run_pytest(edit(test, ', "x[v]")', ', "x[v] + x[v]")')).stdout


@pytest.mark.slow
def test_a_test_for_a_gpu_passes_on_one_and_is_skipped_without(
    script, cli, tmp_path, with_standin, toolkit, monkeypatch
):
    path = script(kernels.softmax(2, 8, "float32"))
    assert cli("export", path, "--format", "pytest", "-o", "test_gpu.py")[0] == 0
    assert "1 passed" in run_pytest(tmp_path / "test_gpu.py").stdout
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "1 skipped" in run_pytest(tmp_path / "test_gpu.py").stdout


def test_a_cuda_target_with_a_host_is_no_cpu(script, cli, with_standin, toolkit):
    target = tvm.target.Target("nvidia/geforce-rtx-3070", host="llvm")
    path = script(kernels.elementwise("x[v]"), target=target)
    code, program, err = cli("export", path, "--format", "minimal")
    assert code == 0
    assert "confirmed: it passes" in err
    assert '"host"' in path.read_text()
    assert "ApplyDefaultSchedule" in program
    assert "run(lib, tvm.cuda())" in program
