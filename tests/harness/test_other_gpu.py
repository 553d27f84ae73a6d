"""A stranger's driver, card and system: none of them makes a right kernel fail."""

import fcntl
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from reprogen.engine.peaks import with_peaks
from reprogen.model.ranking import Suite, rank
from reprogen.model.reproducer import Arg, Case
from reprogen.report.suite_text import suite_lines
from reprogen.system.pip_cuda import pip_cuda

from .. import kernels, standin
from ..bench.test_suite import MADE_UP
from ..support import QUICK, ROOT, add_to_harness, reproducer_of

ONE_SIZE = ["--var", "n=5", "--check-only"]


@pytest.fixture
def simple(script):
    return script(kernels.dynamic())


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"STANDIN_DRIVER": 12040}, "cuda-compat"),
        ({"STANDIN_DRIVER": 12040, "STANDIN_RUNTIME": 12000}, "too old for CUDA 13"),
        ({"STANDIN_SM": 70}, "sm_70 is too old"),
        ({"STANDIN_FAULT": "mismatch"}, "803: it doesn't match its kernel module"),
        ({"STANDIN_FAULT": "launch_failure", "STANDIN_BROKEN": 1}, "launch failure"),
    ],
    ids=["driver", "compiler", "card", "mismatch", "broken card"],
)
def test_the_machine_is_named(env, words, simple, gpu):
    outcome = gpu(simple, *ONE_SIZE, **env)
    assert outcome.code == 125
    assert words in outcome.text


@pytest.mark.parametrize(
    "env", [{"STANDIN_DRIVER": 12040, "STANDIN_RUNTIME": 12000}, {"STANDIN_SM": 70}]
)
def test_the_compiler_is_one_that_driver_and_card_can_use(env, simple, gpu, save):
    nvcc = save("#!/bin/sh\necho release 12.4, V12.4.131\nexit 1\n", "bin/nvcc")
    nvcc.chmod(0o755)
    outcome = gpu(simple, PATH=f"{nvcc.parent}:{os.environ['PATH']}", **env)
    about = outcome.result["environment"]
    assert (about["compiler"], about["compiler_version"]) == ("nvcc", "12.4")
    assert outcome.code == 125
    assert "V12.4.131" in outcome.text
    assert "\0" not in outcome.text


def test_a_cuda_path_without_headers_does_not_hide_pips(simple, standin_env, tmp_path):
    done = subprocess.run(
        [sys.executable, simple, "--build-only"],
        env=os.environ | {"CUDA_PATH": str(tmp_path), "PATH": "/nowhere"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0
    assert "nvrtc for sm_86" in done.stdout


def test_a_card_that_another_process_has(simple, gpu, tmp_path):
    with open(tmp_path / "card", "w") as card:
        fcntl.flock(card, fcntl.LOCK_EX)
        outcome = gpu(simple, *ONE_SIZE, STANDIN_EXCLUSIVE=card.name)
    assert outcome.code == 125
    assert "The card is busy" in outcome.text


@pytest.mark.slow
def test_run_and_compare_on_an_exclusive_card(
    simple, cli, with_standin, monkeypatch, tmp_path
):
    monkeypatch.setenv("STANDIN_EXCLUSIVE", str(tmp_path / "card"))
    for name in "abc":
        simple.with_name(f"{name}.py").write_text(simple.read_text())
    code, out, _ = cli("run", simple.parent, "-j", 4, "--var", "n=5", *QUICK)
    assert code == 0
    assert "4 passed, 0 failed, 0 skipped" in out
    options = "--var", "n=5", "--threshold", "1000%", "--json", "-"
    code, out, _ = cli("compare", simple, simple, *QUICK, *options)
    [kernel] = json.loads(out)["kernels"]
    assert code == 0
    assert kernel["old_seconds"] > 0
    assert kernel["new_seconds"] > 0


def test_verify_blames_no_model_for_a_busy_card(
    cli, save, with_standin, monkeypatch, tmp_path
):
    model = save(kernels.chain(double="x[v] + x[v]"))
    with open(tmp_path / "card", "w") as card:
        fcntl.flock(card, fcntl.LOCK_EX)
        monkeypatch.setenv("STANDIN_EXCLUSIVE", card.name)
        code, _, err = cli("verify", model, "--target", "cuda")
    assert code == 125
    assert "busy or unavailable" in err


def test_cuda_is_what_it_is_to_tvm(simple, gpu):
    outcome = gpu(simple, "--target", "cuda", "--build-only", STANDIN_SM=90)
    assert outcome.result["environment"]["arch"] == "sm_90a"
    assert "without tensor cores" in outcome.text


def test_resume_and_ranking_keep_to_one_kind_of_card(
    simple, cli, with_standin, monkeypatch
):
    def run(*options):
        _, out, err = cli("run", simple, *ONE_SIZE, "--json", "-", *options)
        return json.loads(out)["results"][0]["environment"]["arch"], "[1/1]" in err

    monkeypatch.setenv("STANDIN_SM", "89")
    assert run() == ("sm_89", True)
    assert run("--resume") == ("sm_89", False)
    monkeypatch.setenv("STANDIN_GPUS", "2")
    monkeypatch.setenv("STANDIN_MIXED", "1")
    monkeypatch.setenv("STANDIN_SM", "80")
    with pytest.warns(UserWarning, match="not stand-in sm_80 Ti"):
        assert run("--resume") == ("sm_80", True)


def test_resume_runs_again_under_another_driver(simple, cli, with_standin, monkeypatch):
    cli("run", simple, *ONE_SIZE)
    monkeypatch.setenv("STANDIN_DRIVER", "13020")
    out = cli("run", simple, *ONE_SIZE, "--resume", "--json", "-")[1]
    assert json.loads(out)["results"][0]["environment"]["driver"] == 13020


def test_each_card_has_its_own_ranking():
    def on(card, result):
        about = replace(result.environment, device=card, target=None)
        return replace(result, environment=about)

    first, second = MADE_UP[:2]
    rankings = rank([on("A", first), on("B", second)])
    assert [(r.card, [k.script for k in r.kernels], r.missing) for r in rankings] == [
        ("A", [first.script], (second.script,)),
        ("B", [second.script], (first.script,)),
    ]


def on_a_card(device, size, dtype="float16", sums_in="float16", cold=False):
    script, result = reproducer_of(kernels.elementwise("x[v]")), MADE_UP[0]
    facts = replace(script.analysis.cases[0], sums_in_half=sums_in == "float16")
    script = replace(
        script,
        pair=replace(script.pair, cases=(Case((Arg(dtype, (4,)),), 1),)),
        analysis=replace(script.analysis, cases=(facts,)),
    )
    row = result.measurements[0]
    timing = replace(row.timing, bytes=size, cold=cold, gb_per_s=504)
    timing = replace(timing, peak_gb_per_s=None, peak_gflop_per_s=None)
    result = replace(
        result,
        environment=replace(result.environment, device=device),
        measurements=(replace(row, case=0, timing=timing),),
    )
    return with_peaks(result, lambda: script)


def peaks(*arguments, **options):
    timing = on_a_card(*arguments, **options).measurements[0].timing
    return timing.peak_gb_per_s, timing.peak_gflop_per_s


def test_run_shows_the_share_of_the_peak():
    result = on_a_card("NVIDIA GeForce RTX 4090", 100 << 20)
    assert "50% GB/s" in "\n".join(suite_lines(Suite((result,))))


def test_the_peak_follows_the_cache_and_the_accumulator():
    card, large, small = "NVIDIA GeForce RTX 4090", 100 << 20, 32 << 20
    assert peaks(card, large) == (1008, 330e3)
    assert peaks(card, small) == (None, 330e3)
    assert peaks(card, small, cold=True) == (1008, 330e3)
    assert peaks(card, large, sums_in="float32") == (1008, 165e3)
    assert peaks(card, large, "bfloat16", "bfloat16") == (1008, 165e3)
    assert peaks(card, large, "float32", "float32") == (1008, 82.6e3)
    assert peaks("another card", large) == (None, None)


WINDOWS = """
def refuse(*_, **__):
    raise OSError(1314, "A required privilege is not held by the client")

platform.system, Path.symlink_to = lambda: "Windows", refuse
os.environ.pop("CUDA_PATH", None)
vars(os).pop("fork", None)
multiprocessing.set_start_method("spawn", force=True)
"""


def test_windows(simple):
    def run(*flags):
        command = [sys.executable, simple, *ONE_SIZE, *flags]
        return subprocess.run(command, capture_output=True, text=True)

    add_to_harness(simple, WINDOWS)
    assert "PASSED" in run("--target", "llvm").stdout
    done = run()
    assert done.returncode == 125
    assert "WSL2" in done.stdout


@pytest.mark.parametrize(
    "command",
    [["run", ROOT / "generated"], ["capture", "--", "true"], ["emulate", "--", "true"]],
    ids=lambda command: command[0],
)
def test_verbs_name_wsl2(command, cli, monkeypatch):
    monkeypatch.delattr(os, "fork")
    monkeypatch.setattr(sys, "platform", "win32")
    code, _, err = cli(*command)
    assert code in (2, 125)
    assert "WSL2" in err


def test_a_scripts_metadata_excludes_pythons_and_systems_without_wheels(simple):
    head = simple.read_text().partition("\n# ///\n")[0]
    assert 'requires-python = ">=3.10,<3.15"' in head
    assert head.count("sys_platform == 'linux'") == head.count('"cuda-') == 2


# Which libcudart TVM got, and whether it can compile.
FINDS_CUDA = """
import tvm.support.nvcc
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libcudart" in line})
tvm.support.nvcc.compile_cuda("__global__ void k() {}", "cubin", "sm_86", compiler="nvrtc")
"""


def test_with_cuda_gives_a_plain_tvm_pips_cuda(cli, standin_env, monkeypatch):
    monkeypatch.setenv("CUDA_PATH", "/nowhere")
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    code = f"import ctypes; ctypes.CDLL('libcudart.so.13')\n{FINDS_CUDA}"
    code, out, _ = cli("with-cuda", "--", sys.executable, "-c", code)
    assert code == 0
    assert str(pip_cuda().resolve()) in out


def test_a_minimal_export_finds_pips_cuda(simple, cli, with_standin, tmp_path):
    options = "--format", "minimal", "--var", "n=5"
    program = cli("export", simple, *options)[1].partition("import numpy")[0]
    env = os.environ | {"CUDA_PATH": "/nowhere", "PYTHONPATH": ""}
    command = [sys.executable, "-c", program + FINDS_CUDA]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0
    assert str(pip_cuda().resolve()) in done.stdout


def test_the_cu_file_is_for_the_card_that_is_there(simple, cli, standin_env, tmp_path):
    _, source, err = cli("export", simple, "--format", "cuda", "--var", "n=5")
    assert "nvcc -arch=native" in source
    assert "nvcc -arch=native" in err
    with open(tmp_path / "card", "w") as card:
        fcntl.flock(card, fcntl.LOCK_EX)
        env = standin_env | {"STANDIN_EXCLUSIVE": card.name}
        done = standin.run_program(source, tmp_path, env)
    assert done.returncode == 125
    assert "busy or unavailable" in done.stdout


@pytest.mark.parametrize(("error", "code"), [(221, 125), (222, 125), (700, 1)])
def test_the_cu_file_blames_the_kernel_only_for_its_own_errors(
    error, code, simple, cli, standin_env, tmp_path
):
    source = cli("export", simple, "--format", "cuda", "--var", "n=5")[1]
    failing = f"int main() {{ harness::must((cudaError_t){error});"
    source = source.replace("int main() {", failing)
    assert standin.run_program(source, tmp_path, standin_env).returncode == code
