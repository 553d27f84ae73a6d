"""`reprogen emulate` and `--emulate`, on scripts and programs."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import reprogen
from reprogen.engine.running import run
from reprogen.engine.setup import Setup
from reprogen.model.options import RunOptions
from reprogen.model.result_json import result_from_json, result_to_json
from reprogen.script.layout import split_at_marker
from reprogen.script.read import read_file

from .. import kernels
from ..support import ROOT, edit, reproducer_of

HAND_WRITTEN = (ROOT / "benchmarks/tirx_kernels.py.txt").read_text()
RACY = HAND_WRITTEN.replace("    T.cuda.cta_sync()\n    B[b * 128", "    B[b * 128")
PROGRAM = """
import numpy as np, tvm
built = tvm.compile(tvm.IRModule({"main": mirror}), "cuda", tir_pipeline="tirx")
a, b = (tvm.runtime.tensor(np.arange(512, dtype="float32"), tvm.cuda()) for _ in "ab")
tvm.cuda().set_raw_stream(tvm.cuda().create_raw_stream())
built(a, b)
built.jit().time_evaluator("mirror", tvm.cuda(), 1)(a, b)
raise SystemExit(7 if b.numpy()[0] == 127 else 1)
"""
pytestmark = pytest.mark.usefixtures("emulator")


@pytest.fixture
def check(emulator):
    def run_its_job(path, **options):
        setup = Setup(code=split_at_marker(path.read_text())[0])
        return run(read_file(path), RunOptions(**options), emulator, setup)

    return run_its_job


@pytest.fixture(scope="module")
def by_hand(tmp_path_factory):
    folder = tmp_path_factory.mktemp("by_hand")
    (folder / "kernels.py").write_text(HAND_WRITTEN)
    reprogen.generate(folder / "kernels.py", folder / "scripts")
    return folder / "scripts"


def test_a_bare_script_is_checked_and_not_timed(script, cli, no_gpu):
    path = script(kernels.dynamic(), target="nvidia/nvidia-a100")
    assert "reprogen emulate" in no_gpu(path).text
    code, out, _ = cli("emulate", "--", sys.executable, path, "--json", "-")
    result = json.loads(out)
    about, rows = result["environment"], result["measurements"]
    assert (code, about["device"], about["arch"]) == (
        0,
        "emulator (not a GPU)",
        "sm_80",
    )
    assert {(row["check"], len(row["times"])) for row in rows} == {("matched", 0)}


@pytest.mark.slow
def test_a_hazard_fails_the_script_and_survives_reducing_and_exporting(script, cli):
    path = script(RACY, only="mirror")
    code, out, _ = cli("run", path, "--emulate", "--json", "-")
    [result] = json.loads(out)["results"]
    [hazard] = result["hazards"]
    assert (code, result["stage"], hazard["kind"]) == (1, "run", "race")
    source = result["builds"][0]["cuda_source"].split("\n")
    assert hazard["buffer"] in hazard["code"] == source[hazard["line"] - 1].strip()
    saved_again = json.dumps(result_to_json(result_from_json(result)))
    assert json.loads(saved_again)["hazards"] == [hazard]

    code, out, _ = cli("reduce", path, "--emulate", "-o", "small.py", "--time-limit", 3)
    assert code == 0
    assert "a race in" in out
    code, _, err = cli("export", "small.py", "--emulate", "--format", "minimal")
    assert code == 0
    assert "confirmed: it fails the same way" in err


def test_a_program_exits_as_it_does_alone(save, cli):
    code, _, err = cli("emulate", "--", sys.executable, save(HAND_WRITTEN + PROGRAM))
    assert code == 7
    assert "not a GPU's times" in err


@pytest.mark.slow
def test_capture_names_the_kernel_with_the_hazard(save, cli):
    program = save(RACY + PROGRAM)
    code, out, err = cli(
        "capture", "--emulate", "--json", "-", "--", sys.executable, program
    )
    [finding] = json.loads(out)["findings"]
    assert (code, finding["name"], finding["confirmed"]) == (1, "mirror", True)
    assert "a race in `mirror_kernel`" in err
    assert read_file(Path("captured/mirror.py")).tir_pipeline == "tirx"


def test_what_isnt_modelled_is_untestable(script, check, save, cli):
    clock = 'T.cuda.func_call("now", source_code=\'__device__ int now() { int t; asm volatile("mov.u32 %0, %clock;" : "=r"(t)); return t; }\', return_type="int32")'
    source = HAND_WRITTEN.replace("= tile[127 - t]", f'= T.cast({clock}, "float32")')
    result = check(script(source, only="mirror"))
    assert result.status == "skipped"
    assert "inline PTX (mov.u32)" in result.error
    code, _, err = cli("emulate", "--", sys.executable, save(source + PROGRAM))
    assert code == 125
    assert "can't be tested here" in err


def test_a_missing_compiler_is_one_message(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    command = [sys.executable, "-m", "reprogen", "emulate", "--", "true"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert "CXX" in done.stderr


def test_it_is_for_cuda_alone(by_hand, cli):
    code, _, err = cli("run", by_hand, "--emulate", "--target", "llvm")
    assert code == 2
    assert "--target llvm" in err


@pytest.mark.parametrize("name", ["saxpy", "rowsum", "scalar", "histogram"])
def test_tirx_threads_that_keep_apart_or_add_atomically_are_checked_against_numpy(
    name, by_hand, check
):
    result = check(by_hand / f"{name}.py", schedules=("dlight",))
    assert (result.status, result.check) == ("passed", "matched"), result.error
    assert result.checked[0].reference == "numpy"


@pytest.mark.parametrize("name", ["staged", "tiled", "transpose"])
def test_other_tirx_kernels_are_checked_for_hazards(name, by_hand, check):
    result = check(by_hand / f"{name}.py")
    assert result.status == "passed", result.error
    assert "no hazard was found" in result.measurements[0].reason


def test_a_grid_that_rounds_up_is_tried_at_odd_sizes(script, check):
    unguarded = HAND_WRITTEN.replace("    if i < n:\n    ", "")
    [hazard] = check(script(unguarded, only="saxpy")).hazards
    assert hazard.kind == "bounds"


def test_a_tirx_argument_of_one_element_keeps_its_index(script, check):
    source = """
@T.prim_func
def scale(s: T.Buffer((1,), "float32"), x: T.Buffer((8,), "float32"), top: T.Buffer((1,), "float32")):
    T.device_entry()
    b = T.cta_id([1])
    t = T.thread_id([8])
    if t == 0:
        top[0] = x[t] * s[0] + s[0]
"""
    result = check(script(source))
    assert (result.status, result.check) == ("passed", "matched"), result.error


def test_a_tirx_kernel_is_timed_on_a_card_and_skipped_on_a_cpu(by_hand, gpu, cpu):
    outcome = gpu(by_hand / "scalar.py")
    assert outcome.checks == {"matched"}
    assert outcome.rows[0]["times"]
    outcome = cpu(by_hand / "scalar.py")
    assert outcome.code == 125
    assert "reprogen emulate" in outcome.text


def test_a_subset_is_stated_and_still_refutes(script, check):
    options = {"variables": {"n": [200_000]}, "cpu_budget": 0.01}
    path = script(kernels.dynamic())
    [row] = check(path, **options).measurements
    assert row.check == "matched"
    assert 2 <= row.blocks_run < row.blocks
    assert f"{row.blocks_run} of {row.blocks} blocks" in row.reason
    edit(path, "y[...] = ", "y[...] = (np.arange(len(y)) == 199_999) + ")
    result = check(path, **options)
    assert result.stage == "check"
    assert "worst at [199999]" in result.error


def test_a_kernel_that_must_be_finite_runs_whole(emulator):
    script = replace(reproducer_of(kernels.dynamic()), must_be_finite=True)
    options = RunOptions(variables={"n": [200_000]}, cpu_budget=0.01)
    assert run(script, options, emulator).status == "passed"


def test_a_launch_that_a_later_one_reads_from_runs_whole(script, check):
    two_stages = kernels.prim_func(
        'x: T.Buffer((9000,), "float32"), y: T.Buffer((9000,), "float32")',
        """
        t = T.sblock_alloc_buffer((9000,))
        for b in T.thread_binding(9, thread="blockIdx.x"):
            for i in T.thread_binding(1000, thread="threadIdx.x"):
                t[b * 1000 + i] = x[b * 1000 + i] + T.float32(1)
        for b in T.thread_binding(9, thread="blockIdx.x"):
            for i in T.thread_binding(1000, thread="threadIdx.x"):
                y[b * 1000 + i] = t[(b + 4) % 9 * 1000 + i]
        """,
    )
    result = check(script(two_stages, schedule="none"), cpu_budget=1e-5)
    assert result.status == "passed", result.error
    [row] = result.measurements
    assert (row.check, row.blocks, row.blocks_run) == ("matched", 18, 11), row.reason


@pytest.mark.slow
def test_verify(save, cli):
    model = """
from tvm.script import ir as I, relax as R
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((3, 40), "float32")):
        return R.nn.softmax(x)
"""
    code, out, _ = cli("verify", save(model), "--emulate")
    assert code == 0
    assert "against NumPy: all agree" in out


HISTOGRAM = """
@T.prim_func
def histogram(ids: T.Buffer((64,), "int32"), counts: T.Buffer((256,), "int32")):
    T.device_entry()
    b = T.cta_id([2])
    t = T.thread_id([32])
    {}
"""


def test_a_histogram_with_atomics_is_checked(script, check):
    add = "T.cuda.atomic_add(counts.ptr_to([ids[b * 32 + t]]), 1)"
    assert check(script(HISTOGRAM.format(add))).check == "matched"


def test_one_without_them_meets_indices_that_repeat(script, check):
    add = "counts[ids[b * 32 + t]] = counts[ids[b * 32 + t]] + 1"
    assert {each.kind for each in check(script(HISTOGRAM.format(add))).hazards} == {
        "race"
    }


def test_a_wrong_value_in_one_middle_block_is_found(script, check):
    path = script(kernels.thread_bound(threads=256, blocks=64))
    edit(path, "\n\n\ndef rounds(", "\n    y[37 * 256] += 1\n\n\ndef rounds(")
    assert check(path).stage == "check"
