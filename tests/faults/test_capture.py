"""`reprogen capture`."""

import contextlib
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import tvm

import reprogen
from reprogen.faults.confirm.scripts import KernelScripts
from reprogen.model.finding import Values
from reprogen.script.read import read_file

from .. import kernels
from ..support import reproducer_of

COLUMN_SUM = kernels.prim_func(
    'x: T.Buffer((64,), "float32"), y: T.Buffer((64,), "float32")',
    """
    y[0] = x[0]
    for i in range(63):
        y[i + 1] = y[i] + x[i + 1]
    """,
    "running",
)
MODEL = kernels.chain(first="T.exp(x[v])", second="x[v] + x[v]")
HEAD = "import os, sys, tvm\nfrom tvm.s_tir import dlight as dl\n"


def program(body, model=MODEL):
    return f"{HEAD}def load():\n    return tvm.script.from_source({model!r})\n{body}"


def test_a_passing_build_in_a_child_process(cli, save, tmp_path, cpu):
    body = """
with tvm.transform.PassContext(opt_level=3, config={"tirx.disable_vectorize": True}):
    tvm.compile(load(), target="llvm")
print("built")
"""
    save(program(body), "inner.py")
    save(
        "import subprocess, sys\nsubprocess.run([sys.executable, 'inner.py'])\nsys.exit(7)\n",
        "build.py",
    )
    code, out, err = cli("capture", "-o", "out", "--", sys.executable, "build.py")
    assert (code, out, err) == (7, "built\n", "reprogen: 2 scripts in out\n")
    script = read_file(tmp_path / "out/main_first.py")
    assert (script.pair.model_name, script.pair.calls, script.schedule) == (
        "build",
        1,
        "none",
    )
    assert "llvm" in script.target
    assert script.pass_context == {
        "opt_level": 3,
        "config": {"tirx.disable_vectorize": True},
    }
    assert cpu(tmp_path / "out/main_first.py").checks == {"matched"}


def test_a_script_that_was_rendered_ahead_has_the_last_builds_settings(tmp_path):
    scripts, first = KernelScripts("m", Values.PRIVATE, []), reproducer_of(COLUMN_SUM)
    scripts.keep(first)
    scripts.render_one_ahead()
    scripts.keep(replace(first, pass_context={"opt_level": 1}))
    [path] = scripts.write(tmp_path).values()
    assert read_file(path).pass_context == {"opt_level": 1}


def test_a_rule_that_raises_inside_the_context_manager(tmp_path, capfd, no_gpu):
    from tvm.s_tir import dlight as dl

    module = tvm.script.from_source(
        kernels.module(
            kernels.elementwise("x[v]", "fine"),
            COLUMN_SUM,
            kernels.calling("fine", "running"),
        )
    )
    real = tvm.tirx.build
    with (
        pytest.raises(ValueError, match="root block"),
        reprogen.capture(tmp_path),
        tvm.target.Target("nvidia/nvidia-h100"),
    ):
        dl.ApplyDefaultSchedule(dl.gpu.Matmul(), dl.gpu.Fallback())(module)
    err = capfd.readouterr().err
    assert "kernel running, at stage schedule" in err
    assert "dlight's Matmul rule" in err
    assert "confirmed: " in err
    assert "NOT" not in err
    assert tvm.tirx.build is real
    assert read_file(tmp_path / "main_running.py").target == "nvidia/nvidia-h100"
    assert no_gpu(tmp_path / "main_running.py").verdict == (1, "failed", "schedule")


@pytest.mark.slow
def test_a_compile_error_is_pinned_on_its_kernel(cli, save, with_standin, toolkit):
    half = kernels.elementwise(
        'T.Cast("float32", T.nearbyint(T.Cast("float16", x[v])))', "rounds"
    )
    model = kernels.module(
        kernels.elementwise("x[v]", "fine"), half, kernels.calling("fine", "rounds")
    )
    save(
        program(
            'tvm.compile(load(), target="nvidia/geforce-rtx-3070", relax_pipeline=tvm.relax.get_default_pipeline(tvm.target.Target("nvidia/geforce-rtx-3070")))',
            model,
        ),
        "build.py",
    )
    code, _, err = cli("capture", "--", sys.executable, "build.py")
    assert code == 1, err
    assert "hnearbyint" in err, err
    assert "confirmed: captured/main_rounds.py fails" in err, err


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("raise KeyError('no such layout')", 1),
        ("ctypes.string_at(8)", 139),
        ("os.abort()", 134),
    ],
)
def test_a_pass_over_the_whole_module(fault, code, cli, save, tmp_path):
    body = f"""
import ctypes
import numpy as np

@tvm.transform.module_pass(opt_level=0, name="Mine")
def my_pass(module, context):
    {fault}

x = tvm.relax.Var("x", tvm.relax.TensorType((5000,), "float32"))
builder = tvm.relax.BlockBuilder()
with builder.function("main", [x]):
    builder.emit_func_output(x + tvm.relax.const(np.random.rand(5000), "float32"))
tvm.transform.Sequential([tvm.relax.transform.LegalizeOps(), my_pass])(builder.get())
"""
    seen, _, err = cli("capture", "--", sys.executable, save(HEAD + body, "build.py"))
    assert seen == code, err
    assert "in the pass Mine" in err, err
    assert "confirmed: captured/pass_Mine.py fails" in err, err
    text = (tmp_path / "captured/pass_Mine.py").read_text()
    assert "R.call_tir" in text
    assert "\nVALUES = " not in text
    if code == 1:
        assert (
            "no such layout"
            in subprocess.run(
                [sys.executable, "captured/pass_Mine.py"],
                capture_output=True,
                text=True,
            ).stdout
        )


def test_programs_that_are_not_builds(cli):
    assert cli("capture", "--", "no-such-program")[0] == 2
    code, _, err = cli("capture", "--", sys.executable, "-c", "pass")
    assert code == 0
    assert "compiled nothing" in err


def test_namesakes_and_schedule_variants_each_get_a_script(tmp_path):
    from tvm.s_tir import dlight as dl

    with reprogen.capture(tmp_path):
        for rule in (dl.gpu.GEMV(), dl.gpu.Fallback()):
            with tvm.target.Target("nvidia/nvidia-h100"):
                dl.ApplyDefaultSchedule(rule)(
                    tvm.IRModule({"main": kernels.matmul(1, 64, 256)})
                )
        tvm.tirx.build(kernels.softmax(2, 8, "float32"), "llvm")
    found = [read_file(path) for path in tmp_path.glob("*.py")]
    assert sorted((each.schedule, "softmax" in each.pair.kernel) for each in found) == [
        ("captured", False)
    ] * 2 + [("none", True)]


@pytest.mark.parametrize("ending", [None, ValueError("mine")])
def test_the_context_manager_leaves_nothing_installed(ending, tmp_path):
    def installed():
        context = tvm.transform.PassContext.current()
        hooks = tvm.transform.Pass.__call__, tvm.tirx.build, tvm.compile
        return len(context.instruments), hooks, signal.getsignal(signal.SIGSEGV)

    before = installed()
    with contextlib.suppress(ValueError), reprogen.capture(tmp_path):
        tvm.tirx.build(tvm.script.from_source(kernels.dynamic()), "llvm")
        assert installed() != before
        if ending:
            raise ending
    assert installed() == before
    assert len(list(tmp_path.glob("*.py"))) == 1
