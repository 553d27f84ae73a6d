"""`capture` names the first point at which a program's values go wrong."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import relax, te, topi

import reprogen
from reprogen.script.graph_script import graph_files, graph_of
from reprogen.script.read import read_file

from .. import models
from ..models import SECRET, relax_module, replacing
from ..support import ROOT, edit, run_plain

PROGRAM = """\
import numpy as np, tvm
from tvm import relax
from tests import models
from tests.models import relax_module, run, values
"""


@pytest.fixture
def capture(cli, save, tmp_path, monkeypatch, request):
    """Runs a program under `reprogen capture`, and gives its code, errors and JSON."""

    def call(body, *flags):
        monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=":")
        path = save(PROGRAM + body, "program.py")
        code, _, err = cli(
            "capture", *flags, "--json", "f.json", "--", sys.executable, path
        )
        return code, err, json.loads((tmp_path / "f.json").read_text())

    return call


@pytest.fixture
def checked(tmp_path, capfd):
    """Runs a function under `reprogen.capture(check=True)`, and gives what that says."""

    def call(function, **options):
        with reprogen.capture(tmp_path, check=True, **options):
            function()
        return capfd.readouterr().err

    return call


def the_finding(found):
    [finding] = found["findings"]
    assert finding["confirmed"], finding
    return finding["kind"], finding["name"]


SWAPPING = """
@tvm.transform.module_pass(opt_level=0)
class Swap:
    def __init__(self, old, new):
        self.old, self.new = old, new

    def transform_module(self, module, context):
        @relax.expr_functor.mutator
        class Replacer(relax.PyExprMutator):
            def visit_call_(visitor, call):
                call = visitor.visit_expr_post_order(call)
                is_old = call.op.name == "relax." + self.old
                return getattr(relax.op, self.new)(*call.args) if is_old else call

        return tvm.IRModule({"main": Replacer(module).visit_expr(module["main"])})

module = relax_module(models.layers)
passes = [Swap("exp", "log"), Swap("sigmoid", "tanh"), Swap("sin", "cos")]
run(tvm.transform.Sequential(passes)(module), values())
raise SystemExit(3)
"""


@pytest.mark.slow
class TestAUsersPass:
    @pytest.fixture(scope="class")
    @classmethod
    def captured(cls, tmp_path_factory):
        """The exit code, the findings, and the folder that they are in."""
        folder = tmp_path_factory.mktemp("pass")
        (folder / "program.py").write_text(PROGRAM + SWAPPING)
        command = [sys.executable, "-m", "reprogen", "capture", "-o", folder / "out"]
        command += [
            "--reduce-time",
            "0",
            "--json",
            "f.json",
            "--",
            sys.executable,
            "program.py",
        ]
        env = os.environ | {"PYTHONPATH": str(ROOT)}
        code = subprocess.run(command, cwd=folder, env=env).returncode
        return code, json.loads((folder / "f.json").read_text()), folder

    @pytest.fixture
    def path(self, captured, save):
        name = Path(captured[1]["findings"][0]["script"]).name
        return save((captured[2] / "out" / name).read_text(), name)

    def test_the_programs_exit_code_stays(self, captured):
        assert captured[0] == 3

    def test_it_is_named(self, captured):
        assert the_finding(captured[1]) == ("pass", "Swap")

    def test_it_is_made_again_with_its_arguments(self, path):
        assert 'the_pass = Swap("sigmoid", "tanh")' in path.read_text()

    def test_its_script_fails_in_the_same_way(self, path):
        outcome = run_plain(path)
        assert outcome.code == 1
        assert "same failure" in outcome.text

    def test_its_script_passes_once_it_is_mended(self, path):
        edit(path, '"sigmoid", "tanh"', '"sigmoid", "sigmoid"')
        assert run_plain(path).code == 0

    def test_reading_undoes_rendering(self, path):
        case = graph_of(read_file(path), path)
        assert graph_files(case, path.name) == {path.name: path.read_text()}

    def test_it_reduces_to_one_binding_of_one_element(self, path, cli):
        cli("reduce", path, "-o", small := path.with_name("small.py"))
        case = graph_of(read_file(small), small)
        assert case.graph.text.count(" = R.") == 1
        assert sum(each.size for each in case.given_arrays) == 1

    def test_its_export_fails_too(self, path, cli):
        cli(
            "export", path, "--format", "minimal", "-o", bug := path.with_name("bug.py")
        )
        assert "AssertionError" in run_plain(bug).text

    def test_run_fails_it_too(self, path, cli):
        assert cli("run", path)[0] == 1


def test_an_edit_between_passes_is_named_with_no_real_float_kept(checked, tmp_path):
    def program():
        weight = relax.const(np.full((6, 8), SECRET))
        module = relax_module(lambda x: relax.op.sigmoid(x / weight))
        module = relax.transform.CanonicalizeBindings()(module)
        models.run(replacing(module, "sigmoid", "tanh"), np.full((6, 8), SECRET))

    err = checked(program, values=False)
    assert "an edit between passes" in err
    assert "confirmed: " in err
    assert "NOT" not in err
    [path] = tmp_path.glob("pass_*.py")
    case = graph_of(read_file(path), path)
    assert not any(
        SECRET in each for each in (*case.call.inputs, *case.graph.constants)
    )


def test_modules_that_only_share_a_parameter_are_no_versions_of_one_another(checked):
    def program():
        x = relax.Var("x", relax.TensorType((6, 8), "float32"))
        for operator in (relax.op.exp, relax.op.tanh):
            builder = relax.BlockBuilder()
            with builder.function("main", [x]):
                builder.emit_func_output(operator(x))
            module = relax.transform.CanonicalizeBindings()(builder.get())
        models.run(module, models.values())

    assert "nothing departs" in checked(program)


def test_passes_after_the_binding_of_a_parameter_are_compared(checked):
    def program():
        module = relax_module(lambda x, w: relax.op.sigmoid(x * w), count=2)
        module = relax.transform.BindParams("main", {"x1": models.values()})(module)
        models.run(replacing(module, "sigmoid", "tanh"), models.values())

    assert "confirmed: " in checked(program)


def test_a_run_that_fails_outside_its_kernels_is_no_pass(checked):
    def program():
        with pytest.raises(RuntimeError):
            models.run(relax_module(relax.op.exp), models.values((5, 8)))

    assert "no step can be blamed for this: main fails" in checked(program)


@pytest.mark.parametrize("rows", [4, 40_000], ids=["copied", "held"])
def test_an_input_that_is_refilled_after_the_call_is_no_finding(rows, checked):
    def program():
        built = tvm.compile(relax_module(relax.op.log, (rows, 8)), "llvm")
        x = tvm.runtime.tensor(np.full((rows, 8), 2, "float32"))
        relax.VirtualMachine(built, tvm.cpu())["main"](x)
        x.copyfrom(-x.numpy())

    assert "nothing departs" in checked(program)


def test_one_wrong_call_among_many_is_found_through_invoke_stateful(checked):
    def clamped(builder, call):
        return builder.call_te(lambda x: topi.exp(topi.minimum(x, 5.0)), *call.args)

    def program():
        module = relax.transform.LegalizeOps({"relax.exp": clamped})(
            relax_module(relax.op.exp)
        )
        machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
        for scale in [1, 9, 1, 1, 1, 1]:
            machine.set_input("main", tvm.runtime.tensor(scale * models.values()))
            machine.invoke_stateful("main")

    err = checked(program)
    assert "the pass LegalizeOps changes the result" in err, err
    assert "NOT" not in err, err


def test_a_schedule_that_writes_past_the_end_is_found_though_its_values_are_right(
    checked,
):
    def program():
        x = te.placeholder((6,), "float32", "x")
        sch = tvm.s_tir.Schedule(te.create_prim_func([x, topi.exp(x)]))
        sch.split(*sch.get_loops(sch.get_sblock("compute")), [None, 4], True, True)
        args = [
            tvm.runtime.tensor(np.ones(16, "float32"))._create_view((6,)) for _ in "xy"
        ]
        tvm.compile(sch.mod, "llvm")(*args)

    err = checked(program)
    assert "the schedule goes wrong at split" in err, err
    assert "wrote outside" in err, err


def test_a_library_is_known_again_after_export_unless_it_is_anothers(checked, tmp_path):
    def export(module):
        tvm.compile(module, "llvm").export_library(
            path := str(tmp_path / f"{id(module)}.so")
        )
        return path

    def call(path):
        machine = relax.VirtualMachine(tvm.runtime.load_module(path), tvm.cpu())
        machine["main"](tvm.runtime.tensor(models.values()))

    module = relax.transform.CanonicalizeBindings()(relax_module(relax.op.exp))
    foreign, other = export(module), relax_module(relax.op.tanh)
    err = checked(lambda: (export(other), call(foreign)))
    assert "nothing could be compared" in err, err
    assert "in another process" in err, err
    assert "all agree" in checked(lambda: call(export(other)))


def test_a_process_that_is_killed_is_owned_up_to(capture):
    body = "run(relax_module(relax.op.exp), values())\nimport os\nos.kill(os.getpid(), 9)\n"
    assert "a process that ran kernels was killed" in capture(body)[1]


def test_rounding_that_adds_up_is_no_finding(checked):
    def program():
        module = relax_module(lambda x: models.layers(x, 12))
        mixed = relax.transform.ToMixedPrecision()(module)
        models.run(relax.transform.FastMathTransform()(mixed), models.values())

    err = checked(program)
    assert "nothing departs" in err, err
    assert "against NumPy: all agree" in err, err


def test_a_hand_made_schedule_is_blamed_on_its_step(checked, tmp_path, cpu):
    def program():
        x = te.placeholder((4, 10), "float32", "x")
        k = te.reduce_axis((0, 9), "k")
        total = te.compute((4,), lambda i: te.sum(x[i, k], k), "total")
        sch = tvm.s_tir.Schedule(te.create_prim_func([x, total]))
        rows, terms = sch.get_loops(sch.get_sblock("total"))
        sch.unroll(rows)
        sch.split(terms, [None, 5], disable_predication=True)
        args = models.values((4, 10)), np.zeros(4, "float32")
        tvm.compile(sch.mod, "llvm")(*map(tvm.runtime.tensor, args))

    err = checked(program)
    assert "the schedule goes wrong at split" in err, err
    assert "step 4 of 4" in err, err
    assert cpu(tmp_path / "schedule_main.py").verdict == (1, "failed", "check")
    plain = read_file(tmp_path / "main.py")
    assert plain.inputs is None
    assert "T.unroll" not in plain.pair.kernel


def test_the_first_infinity_is_named_and_not_a_mask_before_it(checked, tmp_path, cli):
    def model(x):
        mask = relax.op.where(
            x > relax.const(0, "float16"), x, relax.const(-np.inf, "float16")
        )
        powers = relax.op.exp(relax.op.nn.softmax(mask) * relax.const(40, "float16"))
        return powers / powers

    data = models.values(dtype="float16")
    data[:, 0] = 3
    err = checked(lambda: models.run(relax_module(model, dtype="float16"), data))
    assert "the kernel tir_exp is right, but not for these values" in err, err
    assert "first infinity" in err
    assert "stand-ins" in err
    assert "NOT" not in err
    code, out, err = cli("export", tmp_path / "values_tir_exp.py", "--format", "pytest")
    assert code == 0, err
    assert "np.isfinite" in out, err


def test_a_sum_that_overflows_on_its_way_is_not_compiled_wrongly(checked):
    data = np.tile(np.repeat(np.float16([30000, -30000]), 4), (6, 1))
    module = relax_module(lambda x: relax.op.sum(x, axis=1), dtype="float16")
    err = checked(lambda: models.run(module, data))
    assert "the kernel sum is right, but not for these values" in err, err
    assert "confirmed: " in err
    assert "NOT" not in err


def test_a_program_that_dies_is_reported_with_its_call(capture, cli):
    body = """
module = relax_module(relax.op.floor_divide, (40,), "int64", count=2)
run(module, np.arange(40), np.arange(39, -1, -1))
"""
    code, err, found = capture(body)
    assert (code, the_finding(found)) == (136, ("values", "floor_divide"))
    assert "the program died with SIGFPE in floor_divide([40], [40], [40])" in err
    code, out, _ = cli("reduce", found["findings"][0]["script"])
    assert code == 0, out
    assert "int64[1], int64[1]" in out, out


@pytest.mark.slow
def test_a_fault_of_the_cuda_code_is_not_blamed_on_bind(capture, with_standin, toolkit):
    body = """
data = values()
data[:, -1] = np.nan
module = relax_module(lambda x: relax.op.max(x, axis=1))
machine = relax.VirtualMachine(tvm.compile(module, "nvidia/geforce-rtx-3070"), tvm.cuda())
assert np.isnan(machine["main"](tvm.runtime.tensor(data, tvm.cuda())).numpy()).all()
"""
    _, err, found = capture(body)
    assert the_finding(found) == ("codegen", "max"), err
    assert "under any" in err, err


def test_a_failure_that_is_not_tvms_blames_nobody(capture):
    code, err, found = capture("run(relax_module(models.layers), values())\n1 / 0\n")
    assert (code, found["findings"], found["format"]) == (1, [], 1)
    assert "nothing departs" in err
    assert "not compared: operators" in err
    assert {each["step"] for each in found["compared"] if each["done"]} == {
        "kernels",
        "passes",
    }
