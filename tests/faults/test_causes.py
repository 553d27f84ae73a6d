"""The step that is named is the cause, wherever on the way to a result it lies."""

import contextlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import relax, te, topi

import reprogen

from .. import kernels, models
from ..models import relax_module
from ..support import ROOT, edit, program_in, run_plain

HEAD = """\
import numpy as np, tvm
from tvm import relax, te, topi
from tests.models import layers, relax_module, run, values
"""
REWRITE = """
@tvm.transform.module_pass(opt_level=0)
class {name}:
    def transform_module(self, module, context):
        return tvm.script.from_source(module.script().replace({old!r}, {new!r}))
"""
REWRITE_KERNELS = """
@tvm.tirx.transform.prim_func_pass(opt_level=0)
class {name}:
    def transform_function(self, func, module, context):
        return tvm.script.from_source(func.script().replace({old!r}, {new!r}))
"""


@pytest.fixture
def captured(cli, save, tmp_path, monkeypatch):
    def capture(body, *flags):
        monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
        program = save(HEAD + body, "program.py")
        cli(
            "capture",
            "--check",
            *flags,
            "--json",
            "f.json",
            "--",
            sys.executable,
            program,
        )
        return json.loads((tmp_path / "f.json").read_text())["findings"]

    return capture


def named(findings):
    return [(each["kind"], each["name"], each["confirmed"]) for each in findings]


def test_two_wrong_passes_take_one_run(captured):
    body = REWRITE.format(name="First", old="R.exp", new="R.tanh")
    body += REWRITE.format(name="Harmless", old="R.sin", new="R.cos")
    body += REWRITE.format(name="Second", old="R.add", new="R.subtract")
    body += "module = relax_module(lambda x: relax.op.exp(x) + x)\n"
    body += "run(Second()(Harmless()(First()(module))), values())\n"
    assert named(captured(body)) == [("pass", "First", True), ("pass", "Second", True)]


def test_a_pass_that_changes_only_a_type(captured):
    body = REWRITE.format(name="Widen", old='"int32"', new='"int64"')
    body += "module = relax_module(lambda x: relax.op.astype(x, 'int32'))\n"
    [finding] = captured(body + "run(Widen()(module), values())\n")
    assert named([finding]) == [("pass", "Widen", True)]
    assert "not TVM's" in Path(finding["report"]).read_text()
    assert "AssertionError" in run_plain(program_in(finding["report"])).text


FORGETS_A_KERNEL = """
@tvm.transform.module_pass(opt_level=0)
class Forget:
    def transform_module(self, module, context):
        return tvm.IRModule({"main": module["main"]})

module = relax.transform.LegalizeOps()(relax_module(relax.op.exp))
module = relax.transform.CanonicalizeBindings()(Forget()(module))
relax.transform.FuseOps()(module)
"""


def test_a_pass_that_damages_is_named_and_not_the_one_that_raises(
    captured, cpu, tmp_path
):
    [finding] = captured(FORGETS_A_KERNEL)
    script = tmp_path / finding["script"]
    assert named([finding]) == [("pass", "Forget", True)]
    assert "CanonicalizeBindings" not in script.read_text()
    assert (
        cpu(edit(script, 'tvm.IRModule({"main": module["main"]})', "module")).code == 0
    )


def test_a_pass_that_raises_on_a_sound_module_keeps_the_blame(captured):
    body = """
@tvm.transform.module_pass(opt_level=0)
class Picky:
    def transform_module(self, module, context):
        assert "call_tir" not in module.script(), "no kernels"
        return module

Picky()(relax.transform.LegalizeOps()(relax_module(relax.op.exp)))
"""
    assert named(captured(body)) == [("pass", "Picky", True)]


def test_an_operator_that_no_pass_lowers(captured):
    body = "tvm.compile(relax_module(lambda x: relax.op.exp(x)), 'llvm', relax_pipeline=None)\n"
    assert named(captured(body)) == [("pass", "VMCodeGen", True)]


def test_a_failure_that_only_the_compiled_vm_has(captured):
    body = """
with (target := tvm.target.Target("llvm")):
    module = relax_module(lambda x: relax.op.nn.relu(relax.op.exp(x)), ("n", 4))
    lowered = relax.get_default_pipeline(target)(module)
again = relax.transform.KillAfterLastUse()(lowered)
relax.build(again, target, relax_pipeline=None, exec_mode="compiled")
"""
    assert named(captured(body)) == [("pass", "VMTIRCodeGen", True)]


CALLS_A_KERNEL = """
x = te.placeholder((8,), "float32", "x")
module = tvm.IRModule({"act": te.create_prim_func([x, topi.exp(x)]).with_attr("global_symbol", "act")})
module = tvm.transform.Sequential([tvm.s_tir.transform.LowerInitBlock(), Mine()])(module)
tvm.compile(module, "llvm")["act"](*map(tvm.runtime.tensor, [values((8,)), np.zeros(8, "float32")]))
"""


def test_a_wrong_pass_over_a_bare_kernel(captured, cpu, tmp_path):
    body = REWRITE_KERNELS.format(name="Mine", old="T.exp(", new="T.exp2(")
    [finding] = captured(body + CALLS_A_KERNEL)
    assert named([finding]) == [("pass", "Mine", True)]
    assert "AssertionError" in run_plain(program_in(finding["report"])).text
    assert cpu(edit(tmp_path / finding["script"], "T.exp2(", "T.exp(")).code == 0


def test_a_right_pass_over_a_bare_kernel(captured):
    body = REWRITE_KERNELS.format(name="Mine", old="range(8)", new="T.unroll(8)")
    assert captured(body + CALLS_A_KERNEL) == []


def test_two_kernels_that_fail_to_build_in_two_ways(tmp_path):
    def model(x):
        mask = x > relax.const(0.0)
        tiny = relax.op.astype(relax.op.astype(x, "float4_e2m1fn"), "float32")
        return relax.Tuple([relax.op.equal(mask, mask), tiny])

    found = reprogen.verify(relax_module(model), out_dir=tmp_path)
    assert [each.confirmed for each in found.findings] == [True, True]


def test_a_module_built_by_another_name_is_compared(tmp_path, capfd):
    from tvm.relax.vm_build import build

    with reprogen.capture(tmp_path, check=True):
        from tvm.relax.vm_build import build as watched  # as nn.Module.jit() does

        machine = relax.VirtualMachine(
            watched(relax_module(relax.op.exp), "llvm"), tvm.cpu()
        )
        machine["main"](tvm.runtime.tensor(models.values()))
    assert "nothing departs" in capfd.readouterr().err
    assert tvm.relax.vm_build.build is build


def test_the_c_target_is_watched_and_its_script_runs(tmp_path, capfd, no_gpu):
    x = te.placeholder((8,), "float32", "x")
    args = models.values((8,)), np.zeros(8, "float32")
    with reprogen.capture(tmp_path, check=True):
        built = tvm.compile(te.create_prim_func([x, topi.exp(x)]), "c")
        built["main"](*map(tvm.runtime.tensor, args))
    outcome = no_gpu(tmp_path / "main.py")
    assert "all agree" in capfd.readouterr().err
    assert outcome.checks == {"matched"}
    assert outcome.result["environment"]["target"] == "c"


@pytest.mark.parametrize("target", ["metal", "opencl", "webgpu", "rocm", "vulkan"])
def test_a_kernel_for_another_gpu_is_built_and_not_run(target, tmp_path, no_gpu, cpu):
    # The wheel has no generator for Vulkan, and this machine has no ROCm.
    with contextlib.suppress(Exception), reprogen.capture(tmp_path):
        tvm.compile(relax_module(relax.op.exp), target)
    [script] = tmp_path.iterdir()
    outcome = no_gpu(script)
    assert outcome.code == 125
    assert outcome.result["builds"][0]["compiled"] == (target != "vulkan")
    assert cpu(script).checks == {"matched"}


def test_a_failure_to_generate_metal_needs_no_device(tmp_path, no_gpu):
    module = relax_module(relax.op.exp, dtype="float64")
    [finding] = reprogen.verify(module, target="metal", out_dir=tmp_path).findings
    assert (finding.kind, finding.confirmed) == ("codegen", True)
    assert no_gpu(finding.script).verdict == (1, "failed", "build")
    assert "Metal" in run_plain(program_in(finding.report)).text


ON_THE_GPU = """
device, target = tvm.cuda(), tvm.target.Target("nvidia/geforce-rtx-3070")
with target:
    module = relax.backend.DispatchSortScan()(module)
machine = relax.VirtualMachine(tvm.compile({module}, target), device)
machine["main"](tvm.runtime.tensor(data, device)).numpy()
"""


@pytest.mark.slow
def test_a_pass_is_compared_once_the_module_needs_a_gpu(captured, emulator):
    body = """
from tests.models import replacing
data, module = values(), relax_module(lambda x: relax.op.exp(relax.op.cumsum(x, axis=1)))
"""
    body += ON_THE_GPU.format(module='replacing(module, "exp", "tanh")')
    [finding] = captured(body, "--emulate")
    assert named([finding]) == [("pass", "an edit between passes", True)]
    assert "tvm.cuda()" in program_in(finding["report"]).read_text()


@pytest.mark.slow
def test_a_launch_that_a_card_refuses_is_the_kernels_fault(captured, emulator):
    kernel = kernels.prim_func(
        'y: T.Buffer((66000,), "float32")',
        """
        for i in T.thread_binding(66000, "blockIdx.y"):
            for j in T.thread_binding(1, "threadIdx.x"):
                y[i] = T.float32(1)
        """,
        "main",
    )
    body = f"""
built = tvm.compile(tvm.script.from_source({kernel!r}), "nvidia/geforce-rtx-3070")
built["main"](tvm.runtime.tensor(np.zeros(66000, "float32"), tvm.cuda()))
"""
    [finding] = captured(body, "--emulate")
    assert named([finding]) == [("codegen", "main", True)]
    assert "65,535 in y" in finding["detail"]


def test_a_pass_that_fixes_a_size_has_damaged_nothing(captured):
    body = """
@tvm.transform.module_pass(opt_level=0)
class Picky:
    def transform_module(self, module, context):
        assert "(6, 8)" not in module.script(), "too small"
        return module

Picky()(relax.transform.BindSymbolicVars({"n": 6})(relax_module(relax.op.exp, ("n", 8))))
"""
    assert named(captured(body)) == [("pass", "Picky", True)]


def test_the_first_of_many_bare_kernels_is_compared_too(captured):
    body = (
        REWRITE_KERNELS.format(name="Mine", old="T.exp(", new="T.exp2(")
        + CALLS_A_KERNEL
    )
    body += 5 * CALLS_A_KERNEL.replace("topi.exp", "topi.tanh")
    assert named(captured(body)) == [("pass", "Mine", True)]
