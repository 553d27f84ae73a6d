"""The last line and the exit code say only what was shown."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm
from hypothesis import given
from hypothesis import strategies as st
from tvm import relax, te
from tvm.relax.frontend.onnx import from_onnx

import reprogen
from reprogen.faults.watch import kept_runs
from reprogen.frontend.extract.cases import make_pair
from reprogen.kernel.analysis.indices import check_indices
from reprogen.script.graph_script import graph_files, graph_of
from reprogen.script.read import read_file
from reprogen.system.errors import ReprogenError

from .. import kernels, models
from ..support import ROOT, edit, run_plain


def onnx_text(graph, opsets='"" : 18'):
    return onnx.parser.parse_model(
        f"<ir_version: 9, opset_import: [{opsets}]>\n{graph}"
    )


@pytest.fixture
def summary(tmp_path, capfd):
    """What `capture --check` says of a function."""

    def call(program):
        with reprogen.capture(tmp_path, check=True):
            program()
        return capfd.readouterr().err

    return call


# ---- Tensors that a program uses again


def serving_loop():
    size = 3 * 320 * 320
    nodes = [("Log", ["x"], "logs"), ("Min", ["logs", "x"], "y")]
    built = tvm.compile(from_onnx(models.onnx_model(nodes, {"x": [size]})), "llvm")
    x = tvm.runtime.tensor(models.values(size))
    relax.VirtualMachine(built, tvm.cpu())["main"](x)
    x.copyfrom(np.full(size, 2, "float32"))


def test_a_fault_is_found_though_its_large_input_was_refilled(summary, tmp_path):
    summary(serving_loop)
    assert (tmp_path / "operator_Min.py").exists()


def test_a_call_whose_input_is_gone_is_no_pass(summary, monkeypatch):
    monkeypatch.setattr(kept_runs, "_LARGEST_COPY", 1 << 20)
    said = summary(serving_loop)
    assert "nothing departs" not in said
    assert "not compared: outputs" in said


# ---- Sizes that cost too much

DOUBLE = "x[v] * T.float32(2.0)"


@pytest.mark.parametrize(
    "where",
    [
        "n >= 16",
        "v >= 100",
        "n % 32 == 0",
        "T.min(n, 40) < n",
        "v // 128 > 0",
        "T.log2(T.Cast('float32', n)) > T.float32(4)",
    ],
)
def test_a_path_that_only_costly_sizes_take_is_checked(where, miscompiled):
    wrong = f"T.Select({where}, x[v], {DOUBLE})"
    outcome = miscompiled(kernels.dynamic(), DOUBLE, wrong, "--cpu-budget", 0)
    assert outcome.verdict == (1, "failed", "check")


@pytest.mark.parametrize(
    "wrong",
    [
        "y[v] = x[v % 16] * T.float32(2.0)",
        "tiles: T.let[T.int64] = n // 16\n            y[v] = T.Select(tiles < 1, x[v] + x[v], x[v])",
    ],
    ids=["an index wraps", "a test of a named value"],
)
def test_so_is_one_that_is_less_plain(wrong, miscompiled):
    outcome = miscompiled(
        kernels.dynamic(), f"y[v] = {DOUBLE}", wrong, "--cpu-budget", 0
    )
    assert outcome.verdict == (1, "failed", "check")


def test_a_path_that_no_cheap_size_takes_is_no_pass(miscompiled):
    term, kernel = "x[v_b, v_i, v_k] *", kernels.matmul(None, 2048, 2048)
    wrong = "T.Select(n < 2000, x[v_b, v_i, v_k], T.float16(0)) *"
    flags = "--check-only", "--cpu-budget", 0, "--var", "n=1,2048"
    outcome = miscompiled(kernel, term, wrong, *flags)
    assert outcome.code == 125
    assert "n=2048" in outcome.result["error"]


def test_the_last_line_names_the_sizes_that_were_left_out(script, cpu):
    outcome = cpu(script(kernels.dynamic()), "--cpu-budget", 0)
    assert outcome.text.strip().endswith("not checked: n=131, n=512, n=2048")


def test_and_that_of_run_counts_such_scripts(script, cli):
    out = cli("run", script(kernels.dynamic()), "--target", "llvm", "--cpu-budget", 0)[
        1
    ]
    assert "not checked" in out.splitlines()[-1]


# ---- Exit code 1 is for the kernel's faults


@pytest.mark.parametrize("target", ["nvidia/geforce-rtx-3070", "llvm"])
def test_a_kernel_on_threads_cant_be_tested_on_a_cpu(target, script, cpu):
    assert cpu(script(kernels.thread_bound(), target=target)).code == 125


def test_nor_can_a_model_that_has_one(cli, save):
    builder = relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType((64,), "float32"))
    kernel = tvm.script.from_source(kernels.thread_bound()).without_attr(
        "global_symbol"
    )
    with builder.function("main", [x]):
        builder.emit_func_output(
            relax.call_tir(builder.add_func(kernel, "double"), x, x.ty)
        )
    assert cli("verify", save(tvm.ir.save_json(builder.get()), "model.json"))[0] == 125


def on_threads(sch):
    sch.bind(*sch.get_loops(sch.get_sblock("y")), "threadIdx.x")


def test_nor_can_a_stored_schedule_for_threads(script, cpu):
    path = script(kernels.elementwise("x[v]"), schedules={"gpu": on_threads})
    assert cpu(path, "--schedule", "gpu").code == 125


@pytest.mark.parametrize("typo", ["z[v] * ", "x[v] * * "])
def test_a_mistyped_kernel_is_bad_input(typo, script, cpu):
    assert cpu(edit(script(kernels.dynamic()), "x[v] * ", typo)).code == 2


def test_a_module_script_that_crashes_exits_1(tmp_path):
    frozen = ROOT / "tests/formats/2/findings/pass.txt"
    case = graph_of(read_file(frozen), frozen)
    crash = replace(case, the_pass="import os\nthe_pass = lambda module: os.abort()\n")
    crash = replace(crash, failure=replace(case.failure, phrases=("SIGABRT",)))
    (tmp_path / "crash.py").write_text(graph_files(crash, "crash.py")["crash.py"])
    assert run_plain(tmp_path / "crash.py").code == 1


# ---- Supplied indices

TAKE = kernels.elementwise("x[ids[v]]", size=4, x=("float32", 10), ids="int32")
CAST_THEN_TAKE = kernels.prim_func(
    'x: T.Buffer((10,), "float32"), ids: T.Buffer((4,), "int32"), y: T.Buffer((4,), "float32")',
    """
    wide = T.sblock_alloc_buffer((4,), "int64")
    for i in range(4):
        wide[i] = T.Cast("int64", ids[i])
    for i in range(4):
        y[i] = x[wide[i]]
    """,
)
PADDED_TAKE = TAKE.replace(
    "x[ids[v]]", "T.if_then_else(ids[v] < 0, T.float32(0), x[ids[v]])"
)
SEGMENTS = kernels.prim_func(
    'x: T.Buffer((10,), "float32"), ids: T.Buffer((4,), "int32"), y: T.Buffer((3,), "float32")',
    """
    for i in range(3):
        for j in range(ids[i], ids[i + 1]):
            y[i] = y[i] + x[j]
    """,
)
USED = {
    TAKE: lambda ids: ids,
    CAST_THEN_TAKE: lambda ids: ids,
    PADDED_TAKE: lambda ids: [each for each in ids if each >= 0],
    TAKE.replace("ids[v]]", "T.min(ids[v], 9)]"): lambda ids: [
        min(each, 9) for each in ids
    ],
    SEGMENTS: lambda ids: [j for i in range(3) for j in range(ids[i], ids[i + 1])],
}


@given(
    st.sampled_from(list(USED)), st.lists(st.integers(-2, 12), min_size=4, max_size=4)
)
def test_an_index_is_a_stray_if_the_kernel_would_use_it(kernel, ids):
    found = check_indices(
        make_pair("m", "kernel", kernel, None), {}, {"ids": np.int32(ids)}
    )
    assert bool(found.stray) == any(not 0 <= each < 10 for each in USED[kernel](ids))


def test_generate_refuses_an_index_that_is_out_of_range(script):
    with pytest.raises(ReprogenError, match="index 10"):
        script(TAKE, inputs={"ids": np.int32([0, 9, 10, 3])})


@pytest.mark.parametrize("index", [10, 2**30])
@pytest.mark.parametrize("source", ["onnx", "relax"])
def test_so_does_verify(source, index, tmp_path):
    model = onnx_text(
        "g (float[10] x, int64[2] ids) => (float[2] y) { y = Gather(x, ids) }"
    )
    if source == "relax":
        builder = relax.BlockBuilder()
        x = relax.Var("x", relax.TensorType((10,), "float32"))
        ids = relax.Var("ids", relax.TensorType((2,), "int64"))
        with builder.function("main", [x, ids]):
            take = builder.call_te(
                lambda x, i: te.compute((2,), lambda n: x[i[n]]), x, ids
            )
            builder.emit_func_output(take)
        model = builder.get()
    with pytest.raises(ReprogenError, match=f"{index}.*valid indices"):
        reprogen.verify(model, {"ids": np.int64([1, index])}, out_dir=tmp_path)


def test_verify_refuses_an_index_that_only_the_framework_finds(tmp_path):
    graph = """g (float[2, 4] x, int64[1, 1] ids, float[1, 1] new) => (float[2, 4] y) {
        y = ScatterElements<axis = 1>(x, ids, new)
    }"""
    with pytest.raises(ReprogenError, match="valid indices"):
        reprogen.verify(onnx_text(graph), {"ids": np.int64([[5]])}, out_dir=tmp_path)


def test_indices_that_the_kernel_clears_afterwards_are_valid(script):
    clears = TAKE + "    for i in range(4):\n        ids[i] = -1\n"
    assert script(clears, inputs={"ids": np.int32([1, 2, 3, 4])}).exists()


# ---- Arrays as people save them

TWO_OUTPUTS = """g (float[2, 4] x) => (float[2, 4] logits, float[2, 4] probs) {
    logits = Neg(x)
    probs = Softmax(logits)
}"""
X = models.values((2, 4))
PROBS = np.exp(-X) / np.exp(-X).sum(-1, keepdims=True)
SAVED = {
    "one of two": lambda p: {"probs": p},
    "with the input": lambda p: {"x": X, "logits": -X, "probs": p},
    "with a loss": lambda p: {"loss": np.array(1.0), "probs": p, "logits": -X},
    "capitals": lambda p: {"Probs": p, "Logits": -X},
    "other names, in order": lambda p: {"first": -X, "second": p},
    "flat": lambda p: {"logits": -X.ravel(), "probs": p.ravel()},
    "with a batch of one": lambda p: {"probs": p[None]},
    "float16": lambda p: {"probs": p.astype("float16")},
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("factor", [1, 1.02], ids=["right", "wrong"])
def test_expected_values_give_the_clean_result(way, factor, tmp_path):
    expected = SAVED[way](PROBS * np.float32(factor))
    found = reprogen.verify(
        onnx_text(TWO_OUTPUTS), {"x": X}, expected, out_dir=tmp_path
    )
    assert found.passed == (factor == 1)


@pytest.mark.parametrize(
    "expected",
    [
        {"prob": PROBS},
        {"probs": PROBS.T},
        {"probs": np.array(["a"])},
        {"x": X},
        {"labels": X, "probs": PROBS},
        [PROBS],
    ],
    ids=["misspelled", "transposed", "text", "only the input", "a stranger", "no name"],
)
def test_doubtful_expected_values_are_bad_input(expected, tmp_path):
    with pytest.raises(ReprogenError, match="--expected"):
        reprogen.verify(onnx_text(TWO_OUTPUTS), {"x": X}, expected, out_dir=tmp_path)


def test_expected_values_may_have_underflowed_in_their_type(tmp_path):
    x, module = X * np.float32(1e-6), models.relax_module(relax.op.negative, X.shape)
    assert reprogen.verify(module, [x], [-x.astype("float16")], out_dir=tmp_path).passed


ABS = "g (int32[2] ids) => (int32[2] y) { y = Abs(ids) }"


@pytest.mark.parametrize(
    "inputs",
    [
        {"ids": np.int64([1, -7])},
        {"IDS": np.int32([1, -7])},
        {"ids": np.float64([1, -7])},
        {"ids": np.int32([1, -7]), "labels": np.int32([0])},
    ],
)
def test_inputs_give_the_clean_result(inputs, tmp_path):
    assert reprogen.verify(
        onnx_text(ABS), inputs, {"y": [1, 7]}, out_dir=tmp_path
    ).passed


@pytest.mark.parametrize("value", [2**31 + 5, 0.5])
def test_an_input_that_its_type_cant_hold_is_bad_input(value, tmp_path):
    with pytest.raises(ReprogenError, match="can't hold"):
        reprogen.verify(onnx_text(ABS), {"ids": np.array([1, value])}, out_dir=tmp_path)


# ---- What the framework was asked

TRAINING = """g (float[2, 1] x) => (float[2, 1] y) <float[1] one = {1}, float[1] zero = {0}> {
    y, mean, variance = BatchNormalization<training_mode = 1>(x, one, zero, zero, one)
}"""


def test_a_batch_norm_in_training_mode_stays_in_it(tmp_path):
    x, y = np.float32([[1], [3]]), np.float32([[-1], [1]])
    assert reprogen.verify(onnx_text(TRAINING), [x], [y], out_dir=tmp_path).passed


@pytest.mark.parametrize("is_bound", [False, True], ids=["passed", "bound"])
def test_other_weights_than_the_stored_ones_blame_nobody(is_bound, summary, tmp_path):
    def program():
        model = onnx_text(
            "g (float[2] x) => (float[2] y) <float[2] w = {1, 1}> { y = Mul(x, w) }"
        )
        module, _ = relax.frontend.detach_params(
            from_onnx(model, keep_params_in_input=True)
        )
        x, w = np.float32([1, 2]), np.float32([2, 2])
        if is_bound:
            models.run(relax.transform.BindParams("main", {"w": w})(module), x)
        else:
            models.run(module, x, w)

    said = summary(program)
    assert list(tmp_path.glob("operator_*")) == []
    assert ("no verdict" if is_bound else "nothing departs") in said


def test_one_draw_of_a_live_dropout_is_no_verdict(cli, save):
    graph = """g (float[64] x) => (float[64] y) <float ratio = {0.5}, bool on = {1}> {
        y = Dropout(x, ratio, on)
    }"""
    np.savez("y.npz", y=np.resize(np.float32([0, 2]), 64))
    np.savez("x.npz", x=np.ones(64, "float32"))
    model = save(onnx_text(graph).SerializeToString(), "model.onnx")
    assert cli("verify", model, "--inputs", "x.npz", "--expected", "y.npz")[0] == 125


def test_the_judge_keeps_the_models_own_opset(summary, tmp_path):
    model = onnx_text(
        "g (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax<axis = 1>(x) }",
        '"" : 13',
    )
    with pytest.warns(UserWarning):
        summary(
            lambda: models.run(
                from_onnx(model, opset=11), np.zeros((1, 2, 2), "float32")
            )
        )
    assert "same failure" in run_plain(tmp_path / "operator_Softmax.py").text


def test_a_node_of_another_domain_is_judged(tmp_path, summary, monkeypatch):
    from tvm.relax.frontend.onnx import onnx_frontend

    def without_the_bias(cls, builder, inputs, attributes, params):
        return relax.op.nn.gelu(inputs[0])

    monkeypatch.setattr(
        onnx_frontend.BiasGelu, "_impl_v1", classmethod(without_the_bias)
    )
    graph = "g (float[4] x) => (float[4] y) { y = com.microsoft.BiasGelu(x, x) }"
    model = onnx_text(graph, '"" : 18, "com.microsoft" : 1')
    said = summary(lambda: models.run(from_onnx(model), models.values(4)))
    assert "node BiasGelu of y, against ONNX Runtime" in said


# ---- The program under capture and emulate


@pytest.mark.parametrize("verb", ["capture", "emulate"])
def test_the_program_has_the_descriptors_that_reprogen_inherited(
    verb, tmp_path, standin_env
):
    with Path(tmp_path, "inherited").open("w") as file:
        program = [
            sys.executable,
            "-c",
            f"import os; os.write({file.fileno()}, b'open')",
        ]
        command = [sys.executable, "-m", "reprogen", verb, "--", *program]
        subprocess.run(command, pass_fds=[file.fileno()], cwd=tmp_path, env=os.environ)
    assert Path(file.name).read_text() == "open"
