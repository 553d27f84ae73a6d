"""`reprogen reduce`, blame, `export --format minimal` and `--report`."""

import contextlib
import getpass
import platform
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import te, topi

from reprogen.faults.reduce.kernel_edits import KERNEL_PASSES
from reprogen.faults.reduce.kernel_passes import _drop_steps
from reprogen.faults.reduce.single_call import single_call
from reprogen.harness.anonymity import anonymous
from reprogen.kernel.analysis.soundness import doubts_about
from reprogen.kernel.text.digest import normalised
from reprogen.model.reproducer import PASS_AS_SCHEDULE
from reprogen.script.read import read_file

from .. import kernels
from ..support import reproducer_of


def long_kernel(middle):
    """Six blocks, with a dynamic size, around one that is made by `middle`."""
    x, w = te.placeholder((te.var("n", "int64"), 48), "float32", "x"), te.placeholder(
        (48,), "float32", "w"
    )
    before = topi.nn.softmax(x)
    fault = te.compute(
        x.shape, lambda i, j: middle(before[i, j] * w[j]) + x[i, j], "fault"
    )
    return te.create_prim_func([x, w, topi.negative(fault)])


@pytest.mark.slow
def test_compile_error(script, cli, no_gpu):
    path = script(
        kernels.dynamic(
            'T.exp(T.Cast("float32", T.nearbyint(T.Cast("float16", x[v]))))'
        )
    )
    before = path.read_bytes()
    code, out, _ = cli("reduce", path, "-o", "small.py")
    small = read_file(Path("small.py"))
    assert code == 0
    assert "the CUDA compiler" in out
    assert "step" not in out
    assert path.read_bytes() == before
    assert small.pair.kernel.count("\n") <= 8
    assert not small.pair.variables
    assert "T.exp" not in small.pair.kernel
    report = cli("run", "small.py", "--report")[1]
    assert "hnearbyint" in report
    assert "### Steps to reproduce" in report
    assert "compiler: nvrtc" in report
    assert not {platform.node(), getpass.getuser()} & set(report.split())
    assert str(Path.cwd()) not in report
    code, program, err = cli("export", "small.py", "--format", "minimal")
    assert code == 0
    assert "confirmed: it fails the same way" in err
    assert program.count("\n") - small.pair.kernel.count("\n") <= 40
    assert "pickle" not in program
    assert (
        cli("reduce", path, "-o", "small.py")[0]
        == cli("reduce", path, "-o", path, "--force")[0]
        == 2
    )


def test_a_report_names_nobody(monkeypatch):
    monkeypatch.setattr(platform, "node", lambda: "lab-7")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    text = r"ada@lab-7: /home/ada/tvm/x.cc:3 C:\Users\ada\k.cu on nvidia/geforce-rtx-3070, a / b"
    assert (
        anonymous(text)
        == "<user>@<host>: .../x.cc:3 .../k.cu on nvidia/geforce-rtx-3070, a / b"
    )


def binds_twice(sch):
    rows, columns = sch.get_loops(sch.get_sblock("y"))
    sch.annotate(rows, "note", 1)
    sch.bind(rows, "threadIdx.x")
    sch.bind(columns, "threadIdx.x")


def test_a_schedule_loses_steps_whatever_its_function_is_called_and_a_pass_none(script):
    path = script(kernels.softmax(4, 48), schedules={"s": binds_twice}, schedule="s")
    start = read_file(path)
    assert any("annotate" not in each.schedules["s"] for each in _drop_steps(start))
    stored = {PASS_AS_SCHEDULE: start.schedules["s"]}
    of_a_pass = replace(start, schedule=PASS_AS_SCHEDULE, schedules=stored)
    assert list(_drop_steps(of_a_pass)) == []


@pytest.mark.slow
def test_wrong_result_is_blamed_on_its_step(script, cli, with_standin, toolkit):
    x = te.placeholder((2, 4), "float32", "x")
    kernel = te.create_prim_func([x, te.compute((2, 4), lambda i, j: x[i, j], "y")])
    code, out, _ = cli(
        "reduce",
        script(kernel, schedules={"s": binds_twice}, schedule="s"),
        "-o",
        "small.py",
    )
    assert code == 0, out
    assert "wrong result" in out, out
    assert "blame    step 4 of 4 of the schedule: sch.bind(loop=l2" in out
    code, _, err = cli("export", "small.py", "--format", "minimal", "-o", "report.py")
    assert code == 0
    assert "confirmed: it fails" in err
    assert (
        "Not equal to tolerance"
        in subprocess.run(
            [sys.executable, "report.py"], capture_output=True, text=True
        ).stderr
    )


def test_a_rule_and_its_primitive_are_named(script, cli):
    code, out, _ = cli("reduce", script(kernels.elementwise("y[v] + x[v]")))
    assert code == 0
    assert "dlight's Fallback rule, in the primitive bind" in out


def test_the_users_own_test_and_the_time_limit(script, cli):
    path = script(long_kernel(te.erf))
    assert cli("reduce", path, "--test", "grep -q T.erf {}", "-o", "a.py")[0] == 0
    assert read_file(Path("a.py")).pair.kernel.count("\n") <= 8
    assert (
        "stopped early"
        in cli(
            "reduce", path, "--test", "grep -q T.erf", "-o", "b.py", "--time-limit", 0
        )[1]
    )
    assert cli("reduce", path, "--test", "false")[0] == 2


def test_interrupt_keeps_the_best_so_far(script, tmp_path):
    path = script(long_kernel(te.erf))
    test = f'grep -q T.erf {{}} && if [ "$(grep -c "with T.sblock(" {tmp_path}/a.py)" -lt 3 ]; then kill -INT $PPID; sleep 99; fi'
    options = ["-o", tmp_path / "a.py", "-j", "1", "--test", test]
    done = subprocess.run([sys.executable, "-m", "reprogen", "reduce", path, *options])
    assert done.returncode == 130
    assert "T.erf" in read_file(tmp_path / "a.py").pair.kernel


def flaky(sch):
    import os

    if not os.path.exists("once"):
        open("once", "w").close()
        raise RuntimeError("only the first time")


def test_nothing_to_reduce(script, cli):
    path = script(kernels.dynamic(), schedules={"s": flaky}, target="llvm")
    for options, words in (([], "passes"), (["--schedule", "s"], "flaky")):
        code, _, err = cli("reduce", path, *options)
        assert code == 2
        assert words in err
        assert not path.with_suffix(".reduced.py").exists()


@settings(max_examples=40)
@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 9), st.integers(0, 9))
def test_soundness_agrees_with_trying_every_index(size, extent, cut, offset):
    kernel = kernels.elementwise(
        f"T.if_then_else(v < {cut}, T.float32(0), x[v - {offset}])",
        size=size,
        x=("float32", extent),
    )
    reproducer = single_call(reproducer_of(kernel), 0, {})
    assert (not doubts_about(reproducer)) == all(
        0 <= v - offset < extent for v in range(cut, size)
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: kernels.softmax(4, 48),
        lambda: kernels.matmul(None, 6, 10),
        lambda: long_kernel(te.erf),
    ],
)
def test_every_pass_gives_smaller_kernels_that_tvm_mostly_parses(make, script):
    """One that TVM refuses only costs a try: it fails at another stage."""

    def size(text):
        words = re.findall(r"\w+", normalised(text).replace("T .int64", ""))
        loads_and_calls = words.count("Subscript") + words.count("BinOp")
        return loads_and_calls, sum(int(word) for word in words if word.isdecimal())

    def parses(text):
        with contextlib.suppress(Exception):
            return tvm.script.from_source(text) is not None
        return False

    kernel = read_file(script(make())).pair.kernel
    candidates = [text for each in KERNEL_PASSES for text in each(kernel)]
    changed = [text for text in candidates if normalised(text) != normalised(kernel)]
    assert len(changed) > 10
    assert [text for text in changed if size(text) > size(kernel)] == []
    assert sum(map(parses, changed)) > 0.9 * len(changed)
