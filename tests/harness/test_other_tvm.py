"""Under a TVM that isn't the script's own, exit 1 still means that the kernel is at fault."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import tvm
from tvm import te

import reprogen
from reprogen.faults.diagnose.evaluator import PLAIN_LOWERING
from reprogen.model.failure import Cause
from reprogen.model.finding import Kind
from reprogen.model.graph import Call, Graph, GraphReproducer, Tolerance
from reprogen.model.reproducer import TvmVersions
from reprogen.script.graph_script import graph_files
from reprogen.script.read import read_file
from reprogen.script.render import Renderer

from .. import kernels
from ..support import QUICK, add_to_harness, edit, reproducer_of, run_plain

# What TVM does after 0.27, played by the installed one.
MOVED = """
import types, tvm, tvm.script.tirx, tvm.script.parser.tirx
from tvm.tirx.script.parser import parser as tirx_parser

old = tvm.script.parser.tirx
tvm.script.s_tir = types.SimpleNamespace()
for name, new in RENAMED.items():
    setattr(tvm.script.s_tir, new, getattr(old, name))
kept = {n: getattr(old, n) for n in dir(old) if n not in RENAMED and n[0] != "_"}
tvm.script.tirx = types.SimpleNamespace(**kept)

def annotation(node, name, default=True, real=tirx_parser.find_decorator_annotation):
    if name == "s_tir":
        assert not real(node, name, False), "Ts.prim_func takes no s_tir"
    return name == "s_tir" or real(node, name, default)

tirx_parser.find_decorator_annotation = annotation
"""
BLOCKS = ["sblock", "axis", "reads", "writes", "init", "sblock_alloc_buffer"]
FIRST_MOVE = {name: name for name in [*BLOCKS, "prim_func", "match_buffer"]}
LATER_MOVE = FIRST_MOVE | {
    "prim_func": "function",
    "Buffer": "Tensor",
    "sblock_alloc_buffer": "sblock_alloc_tensor",
}


@pytest.mark.parametrize("renamed", [FIRST_MOVE, LATER_MOVE], ids=["first", "later"])
def test_moved_names_are_found(renamed, script, cpu):
    path = script(kernels.softmax(2, 8, "float32"))
    outcome = cpu(add_to_harness(path, f"RENAMED = {renamed}\n{MOVED}"))
    assert (outcome.code, outcome.checks) == (0, {"matched"}), outcome.text


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_name_that_is_gone_is_not_the_kernels_fault(is_edited, script, cpu):
    path = script(kernels.elementwise("x[v] + x[v]"))
    if is_edited:
        edit(path, "x[v] + x[v]", "x[v] * x[v]")
    gone = MOVED + "del tvm.script.s_tir.sblock\n"
    outcome = cpu(add_to_harness(path, f"RENAMED = {FIRST_MOVE}\n{gone}"))
    assert outcome.verdict == (125, "skipped", "parse")
    assert "sblock" in outcome.text


@pytest.mark.parametrize(("pipeline", "code"), [("s_tir", 0), ("their_own", 125)])
def test_a_pipeline_that_this_tvm_lacks(pipeline, code, save, cpu, cli):
    plain = reproducer_of(kernels.elementwise("x[v] + x[v]"))
    path = save(Renderer().render(replace(plain, tir_pipeline=pipeline)), "kernel.py")
    outcome = cpu(path)
    assert outcome.code == code, outcome.text
    assert ("has no pipeline 'their_own'" in outcome.text) == bool(code)
    assert cli("run", path, "--target", "llvm", *QUICK)[0] == code


BREAKAGES = {
    "schedule": "tvm.s_tir.dlight.gpu.Matmul.apply = lambda *_: 1 / 0",
    "build": "tvm.tirx.build = lambda *_: 1 / 0",
    "run": "tvm.runtime.Module.time_evaluator = lambda *_, **__: 1 / 0",
    "check": "tvm.runtime.Tensor.numpy = lambda t, f=tvm.runtime.Tensor.numpy: f(t) * 2 if 'float' in str(t.dtype) else f(t)",
}


@pytest.mark.parametrize("stage", BREAKAGES)
def test_a_stage_that_fails_for_any_kernel_is_125(stage, script, no_gpu):
    code = f"import tvm.s_tir.dlight\n{BREAKAGES[stage]}"
    path = add_to_harness(script(kernels.dynamic()), code)
    outcome = no_gpu(path, *([] if stage == "schedule" else ["--target", "llvm"]))
    assert outcome.verdict == (125, "skipped", stage), outcome.text
    assert "A trivial kernel fails here too" in outcome.text
    assert not outcome.rows


def test_broken_timing_does_not_excuse_a_kernel_that_fails_before_it(script, cpu):
    path = script(kernels.elementwise("x[v]"))
    edit(path, "y[v] = x[v]", "y[v + 1] = x[v]")
    edit(path, "T.writes(y[v])", "")
    add_to_harness(path, f"import tvm\n{BREAKAGES['run']}")
    assert cpu(path).code == 1


def splits(sch):
    sch.split(
        sch.get_loops(sch.get_child_blocks(sch.get_sblock("root"))[0])[0], [None, 2]
    )


@pytest.mark.parametrize("method", ["work_on", "split"])
def test_a_stored_schedule_that_needs_a_method_that_is_gone(method, script, cpu):
    path = script(kernels.dynamic(), schedules={"s": splits}, schedule="s")
    add_to_harness(path, f"import tvm.s_tir\ndel tvm.s_tir.Schedule.{method}")
    outcome = cpu(path)
    assert outcome.verdict == (125, "skipped", "schedule")
    assert method in outcome.text


def test_a_built_in_schedule_that_fails_for_any_kernel(script, no_gpu):
    gone = "import tvm.s_tir\ndel tvm.s_tir.transform.DefaultGPUSchedule"
    path = add_to_harness(script(kernels.dynamic()), gone)
    assert no_gpu(path, "--schedule", "default-gpu").code == 125


def test_a_missing_compiler_does_not_excuse_a_failure_before_it(script, no_gpu):
    no_compiler = "import tvm.support.nvcc\ntvm.support.nvcc.compile_cuda = lambda *_, **__: 1 / 0"
    path = add_to_harness(script(kernels.dynamic()), no_compiler)
    assert no_gpu(path).verdict == (125, "skipped", "build")
    assert no_gpu(path, "--schedule", "none").verdict == (1, "failed", "build")


def test_the_compile_hook_gets_its_arguments_and_gives_its_answer(script, no_gpu):
    two_arguments = """
import tvm
hook = "tvm_callback_cuda_compile"
tvm.register_global_func(hook, lambda code, config: [config, "cubin"], override=True)

def as_later_tvms_build(*arguments, real=tvm.tirx.build):
    print(list(tvm.get_global_func(hook)("// source", "settings")))
    return real(*arguments)

tvm.tirx.build = as_later_tvms_build
"""
    path = add_to_harness(script(kernels.dynamic()), two_arguments)
    outcome = no_gpu(path, "--build-only")
    assert outcome.code == 0
    assert "['settings', 'cubin']" in outcome.text


def test_a_module_script_that_this_tvm_cant_read(tmp_path):
    ones = np.ones(64, "float32")
    call = Call("main", (ones,), (ones,), Tolerance(1e-5, 0), tuple(PLAIN_LOWERING))
    case = GraphReproducer(
        kind=Kind.PASS,
        name="made up",
        graph=Graph(kernels.chain(double="x[v] + x[v]"), ()),
        failure=Cause(("another error",), "another error"),
        recorded_tvm=TvmVersions("0.27.0", "0.1.14.post1"),
        call=call,
    )
    path = tmp_path / "module.py"
    path.write_text(graph_files(case, path.name)[path.name])
    assert run_plain(path).code == 1
    outcome = run_plain(edit(path, "T.sblock(", "T.moved_away("))
    assert outcome.code == 125
    assert "not tested here" in outcome.text


@pytest.fixture
def their_python(tmp_path):
    """Its TVM has another version, and it has none of reprogen's other dependencies."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import sys, tvm\ntvm.__version__ = '0.29.dev7'\n"
        "for name in ('black', 'jinja2', 'msgspec', 'rich', 'cloudpickle'):\n"
        "    sys.modules[name] = None\n"
    )
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\nPYTHONPATH="{tmp_path}/site" exec "{sys.executable}" "$@"\n'
    )
    python.chmod(0o755)
    return python


def test_run_with_another_python(script, cli, their_python):
    path = script(kernels.elementwise("x[v]"), target="llvm")
    edited = path.with_name("edited.py")
    edited.write_text(path.read_text() + "# mine\n")
    code, out, _ = cli(
        "run", path.parent, *QUICK, "--python", their_python, "--json", "-"
    )
    versions = [each["environment"]["tvm"] for each in json.loads(out)["results"]]
    assert (code, versions) == (0, ["0.29.dev7"] * 2)


def test_resume_takes_no_result_of_another_tvm(script, cli, their_python):
    def runs_it(*options):
        return "[1/1]" in cli("run", path, *QUICK, "--resume", *options)[2]

    path = script(kernels.elementwise("x[v]"), target="llvm")
    assert runs_it()
    assert not runs_it()
    assert runs_it("--python", their_python)


@pytest.mark.parametrize("python", ["nowhere/python", "true", "./moved"])
def test_what_is_no_python(python, cli, save):
    save("#!/nowhere/python\n", "moved").chmod(0o755)
    code, _, err = cli("run", "generated", "--python", python)
    assert code == 2
    assert f"--python: {python}: " in err


def takes_the_block(sch):
    sch.split(sch.get_loops(sch.get_sblock("größe 大"))[0], [None, 2])


def test_a_block_keeps_a_name_that_is_not_ascii(script, cpu):
    x = te.placeholder((8,), "float32", "x")
    y = te.compute((8,), lambda i: x[i] + 1, name="größe 大")
    func = te.create_prim_func([x, y])
    takes_the_block(
        sch := tvm.s_tir.Schedule(
            tvm.script.from_source(read_file(script(func)).pair.kernel)
        )
    )
    path = script(func, schedules={"own": takes_the_block, "trace": sch.trace})
    for name in ("own", "trace"):
        assert cpu(path, "--schedule", name).checks == {"matched"}


def test_a_float64_maximum_parses(script, cpu):
    x, k = te.placeholder((4, 8), "float64", "x"), te.reduce_axis((0, 8), "k")
    top = te.compute((4,), lambda i: te.max(x[i, k], k), "top")
    assert cpu(script(te.create_prim_func([x, top]))).checks == {"matched"}


def test_generate_says_when_tvm_cant_parse_its_own_print(save, tmp_path, monkeypatch):
    source = save(kernels.elementwise("T.tanh(x[v])"))
    real = tvm.tirx.PrimFunc.script
    misprint = lambda *a, **k: real(*a, **k).replace("T.tanh", "T.tanh_")  # noqa: E731
    monkeypatch.setattr(tvm.tirx.PrimFunc, "script", misprint)
    with pytest.warns(UserWarning, match="can't parse its own print"):
        assert reprogen.generate(source, tmp_path / "out") == []
