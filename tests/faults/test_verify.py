"""`reprogen verify`, and `generate` on a script."""

import json

import numpy as np
import pytest
import tvm_ffi
from tvm import relax

import reprogen
from reprogen.faults.diagnose.storing import graph_of, json_graph, module_of
from reprogen.script.read import read_file

from .. import kernels, models
from ..support import run_plain


@pytest.fixture
def onnx_file(save, tmp_path):
    np.savez(tmp_path / "x.npz", x=models.values())
    return lambda model: save(model.SerializeToString(), "model.onnx")


def test_a_wrong_operator_in_the_middle_gets_a_script_of_that_node(
    onnx_file, cli, tmp_path
):
    path = onnx_file(models.onnx_layers("Min"))
    code, out, err = cli("verify", path, "--inputs", "x.npz", "--json", "-")
    [finding] = json.loads(out)["findings"]
    assert (code, finding["kind"], finding["name"]) == (1, "operator", "Min"), err
    assert finding["confirmed"]
    assert "node layer/chosen" in finding["detail"]
    script = tmp_path / finding["script"]
    assert "matmul" not in read_file(script).pair.kernel
    without_onnx = script.with_name("bare.py")
    without_onnx.write_text(script.read_text().replace('= "onnx"', '= "not_installed"'))
    outcome = run_plain(without_onnx)
    assert outcome.code == 1
    assert "MODULE stands in" in outcome.text
    code, out, _ = cli("reduce", script)
    assert code == 0, out
    assert "96 elements -> " in out, out
    assert "-> 96" not in out, out
    code, out, err = cli(
        "export", script.with_suffix(".reduced.py"), "--format", "pytest"
    )
    assert code == 0
    assert "def test_Min" in out
    assert "confirmed: it fails" in err


def test_a_right_model_passes_on_seeded_inputs(tmp_path):
    found = reprogen.verify(models.onnx_layers(), out_dir=tmp_path / "out")
    assert found.passed
    assert "ONNX Runtime" in found.compared[0].detail
    assert not (tmp_path / "out").exists()


def test_made_up_inputs_outside_a_domain_are_no_finding(tmp_path):
    module = models.relax_module(lambda x: relax.op.nn.relu(relax.op.log(x)), ("n", 8))
    assert reprogen.verify(module, out_dir=tmp_path).passed


def test_a_module_is_held_to_expected_values(tmp_path):
    module, x = models.relax_module(relax.op.exp), models.values()
    assert reprogen.verify(module, [x], [np.exp(x)], out_dir=tmp_path).passed
    [finding] = reprogen.verify(module, [x], [np.exp2(x)], out_dir=tmp_path).findings
    assert (finding.kind, finding.name, finding.confirmed) == ("operator", "exp", True)


def test_wrong_expected_values_blame_no_operator(tmp_path):
    found = reprogen.verify(
        models.onnx_layers(), None, [models.values()], out_dir=tmp_path
    )
    assert not found.findings
    assert "expected values" in found.unexplained
    assert not found.passed


def test_a_fault_with_nan_shows_on_seeded_values_too(tmp_path):
    model = models.onnx_layers("Min")
    [finding] = reprogen.verify(
        model, [models.values()], out_dir=tmp_path, values=False
    ).findings
    assert finding.name == "Min"
    assert finding.confirmed


def test_a_failing_build_is_a_finding(tmp_path):
    module = models.relax_module(
        lambda x: relax.op.astype(relax.op.astype(x, "float4_e2m1fn"), "float32")
    )
    [finding] = reprogen.verify(module, out_dir=tmp_path).findings
    assert finding.kind in ("codegen", "pass")
    assert finding.confirmed
    assert finding.script.exists()


@pytest.mark.parametrize(
    ("arrays", "flags", "code", "complaint"),
    [
        ({"z": np.ones(3)}, [], 2, "it has no input z"),
        ({"x": np.ones(3)}, [], 2, "is float32[6, 8], but --inputs has float64[3]"),
        ({}, ["--function", "decode"], 2, "with --function: main"),
        ({}, ["--target", "cuda"], 125, "no CUDA GPU"),
    ],
)
def test_what_cant_be_verified(
    arrays, flags, code, complaint, onnx_file, cli, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    np.savez("given.npz", **arrays)
    seen, _, err = cli(
        "verify", onnx_file(models.onnx_layers()), "--inputs", "given.npz", *flags
    )
    assert seen == code, err
    assert complaint in err, err
    assert "model.onnx" in err, err


def test_a_module_comes_back_from_its_text_and_from_json():
    module = models.relax_module(models.layers, ("n", 8))
    text, json_form = graph_of(module), json_graph(module)
    assert not text.is_json
    assert len(text.constants) == 3
    assert json_form.is_json
    assert all(
        tvm_ffi.structural_equal(module_of(each), module) for each in (text, json_form)
    )


def test_inputs_and_a_reference_are_added_to_a_script(script, cli, save, cpu):
    path = script(kernels.dynamic(), target="llvm")
    np.savez("x.npz", x=np.float32([1, 2, 3]))
    assert cli("generate", path, "--inputs", "x.npz")[0] == 0
    assert read_file(path).samples == ({"n": 3},)
    assert cpu(path).checks == {"matched"}
    wrong = save("def triple(x):\n    return 3 * x\n", "mine.py")
    assert cli("generate", path, "--reference", f"{wrong}:triple", "-o", "copy")[0] == 0
    assert read_file(path).reference is None
    outcome = cpu(path.parents[1] / "copy" / path.name)
    assert outcome.code == 1
    assert "got 6.0, expected 9.0" in outcome.text
    assert "a script already" in cli("generate", path)[2]


def test_large_real_values_dont_fail_a_right_kernel(script, cpu):
    module = models.relax_module(
        lambda x, w: relax.op.exp(relax.op.matmul(x, w)), (64, 64), "float16", count=2
    )
    rng = np.random.default_rng(0)
    arrays = {
        name: rng.normal(size=(64, 64)).astype("float16") for name in ("x0", "x1")
    }
    assert cpu(script(module, inputs=arrays), "--check-only").code == 0
