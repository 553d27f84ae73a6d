"""A captured or reduced script says whether it fails as it did where it was made."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import tvm

import reprogen
from reprogen.model.failure import Cause, Failure
from reprogen.model.reproducer import TvmVersions
from reprogen.model.result import Stage
from reprogen.model.target import Target
from reprogen.script.read import read_file
from reprogen.script.render import Renderer
from reprogen.script.requirements import requirements

from .. import kernels
from ..support import edit, reproducer_of, run_cold


def depends_on_the_machine(sch):
    import os

    if fault := os.environ.get("FAULT"):
        raise ValueError(fault)


def pins_in(path):
    return re.findall(r'"(apache-tvm\S*==\S+)"', path.read_text().partition('"""')[0])


def test_a_reduced_script(script, cli, no_gpu, monkeypatch, tmp_path):
    schedules = {"s": depends_on_the_machine}
    path = script(kernels.dynamic(), target="llvm", schedules=schedules, schedule="s")
    assert read_file(path).recorded_tvm is None
    monkeypatch.setenv("FAULT", "extent 48 is odd")
    assert cli("reduce", path, "-o", "small.py", "--time-limit", 0)[0] == 0
    small = tmp_path / "small.py"
    assert read_file(small).recorded_tvm.tvm == tvm.__version__
    assert f"apache-tvm=={tvm.__version__}" in pins_in(small)
    for fault, options, code, words in [
        ("extent 48 is odd", [], 1, "same failure"),
        ("extent 7 is odd", [], 1, "same failure"),
        ("no such block", [], 1, "another failure"),
        ("", [], 0, "doesn't fail here"),
        ("", ["--target", "vulkan"], 125, "not tested here"),
        ("extent 48 is odd", ["--schedule", "none"], 0, "not tested here"),
    ]:
        outcome = no_gpu(small, *options, FAULT=fault)
        assert (outcome.code, outcome.result["expected"]["outcome"]) == (code, words)
        assert f"{words}; under TVM {tvm.__version__} it failed" in outcome.text


def test_a_wrong_result_is_not_called_gone_when_nothing_was_checked(script, cli, cpu):
    path = script(kernels.elementwise("x[v]"), target="llvm", reference=twice)
    assert cli("reduce", path, "--time-limit", 0)[0] == 0
    small = path.with_suffix(".reduced.py")
    assert cpu(small).result["expected"]["outcome"] == "same failure"
    for option in ("--no-check", "--build-only"):
        assert cpu(small, option).result["expected"]["outcome"] == "not tested here"


def twice(x):
    return x * 2


def test_a_captured_kernel(tmp_path, no_gpu):
    from tvm.s_tir import dlight as dl

    module = tvm.IRModule({"main": tvm.script.from_source(kernels.ENDLESS)})
    with (
        pytest.raises(Exception, match="block"),
        reprogen.capture(tmp_path),
        tvm.target.Target("nvidia/nvidia-h100"),
    ):
        dl.ApplyDefaultSchedule(dl.gpu.Matmul())(module)
    [path] = tmp_path.glob("*.py")
    assert f"apache-tvm=={tvm.__version__}" in pins_in(path)
    assert no_gpu(path).result["expected"]["outcome"] == "same failure"
    on_cpu = no_gpu(path, "--target", "llvm", "--build-only")  # which applies no rule
    assert (on_cpu.code, on_cpu.result["expected"]["outcome"]) == (0, "not tested here")


def test_a_wrong_result_is_gone_only_at_the_sizes_that_it_had(save, cpu):
    wrong = Failure(Stage.CHECK, Cause((), "wrong result"))
    mended = replace(reproducer_of(kernels.dynamic()), target=Target("llvm"))
    path = save(Renderer().render(replace(mended, expected_failure=wrong)))
    assert cpu(path).result["expected"]["outcome"] == "doesn't fail here"
    assert cpu(path, "--var", "n=1").result["expected"]["outcome"] == "not tested here"


def test_without_tvm_the_recorded_one_is_what_to_install(save):
    older = TvmVersions("0.25.0.post1", "0.1.12")
    reproducer = replace(reproducer_of(kernels.dynamic()), recorded_tvm=older)
    outcome = run_cold(
        save(Renderer().render(reproducer)), python=(sys.executable, "-S")
    )
    assert "apache-tvm==0.25.0.post1 apache-tvm-ffi==0.1.12" in outcome.text


def test_a_captured_pass(cli, save, tmp_path):
    program = f"""import tvm

@tvm.transform.module_pass(opt_level=0, name="Mine")
def my_pass(module, context):
    raise KeyError("no such layout")

my_pass(tvm.script.from_source({kernels.chain(a="x[v]")!r}))
"""
    assert cli("capture", "--", sys.executable, save(program, "build.py"))[0] == 1
    path = tmp_path / "captured/pass_Mine.py"

    def verdict():
        command = [sys.executable, path, "--json", "-"]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, json.loads(done.stdout)["expected"]["outcome"]

    assert f"apache-tvm=={tvm.__version__}" in pins_in(path)
    assert verdict() == (1, "same failure")
    edit(path, 'raise KeyError("no such layout")', 'raise KeyError("no memory")')
    assert verdict() == (1, "another failure")
    edit(path, 'raise KeyError("no memory")', "return module")
    assert verdict() == (0, "doesn't fail here")


@pytest.mark.parametrize(
    ("recorded", "pinned"),
    [
        (("0.25.0.post1", "0.1.14.post1"), ("0.25.0.post1", "0.1.12")),
        (("0.26.0", "0.1.14.post1"), ("0.26.0", "0.1.14.post1")),
        (("0.28.0", "0.1.20"), ("0.28.0", "0.1.20")),
        (("0.28.dev0", "0.1.20"), ("0.27.0.post1", "0.1.14.post1")),
        (('0.26.0"\nimport os', "0.1.12"), ("0.27.0.post1", "0.1.14.post1")),
    ],
)
def test_only_a_release_is_pinned_and_with_an_ffi_that_suits_it(recorded, pinned):
    assert requirements(TvmVersions(*recorded))[:2] == [
        f"apache-tvm=={pinned[0]}",
        f"apache-tvm-ffi=={pinned[1]}",
    ]
