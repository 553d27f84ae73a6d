"""Models that TVM's frontend refuses, and models with several faults."""

import json
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm.relax.frontend.onnx import from_onnx

import reprogen
from reprogen.faults.frameworks.nodes import source_model
from reprogen.faults.frameworks.value_store import ValueStore
from reprogen.frontend.sources.imports import watching_imports
from reprogen.script.graph_script import graph_files, graph_of
from reprogen.script.read import read_file

from ..models import SECRET, parsed, values
from ..support import edit, program_in, run_plain

LACKS_DET = """(float[3, 2, 2] x) => (float[3] y) {
    a = Relu(x)
    b = Det(a)
    y = Tanh(b)
}"""
COMPARES_ITS_BATCH = """(float[n, 4] x) => (float[n, 4] y) <int64 zero = {0}, int64 one = {1}> {
    a = Relu(x)
    b = Tanh(a)
    dims = Shape(b)
    batch = Gather(dims, zero)
    several = Greater(batch, one)
    y = Where(several, a, b)
}"""
THREE_FAULTS = """(float[3, 2, 2] x) => (float[3] y) {
    a = Det(x)
    b = Det(x)
    c = Celu(a)
    d = LpNormalization<axis = 0>(c)
    e = Log(d)
    f = Min(e, b)
    y = Tanh(f)
}"""


def named(found):
    return [(each.kind, each.name, each.confirmed) for each in found.findings]


class TestALackingOperator:
    @pytest.fixture(scope="class")
    @classmethod
    def finding(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("lacking")
        model = parsed(LACKS_DET)
        [finding] = reprogen.verify(model, out_dir=folder, reduce_time=0).findings
        return finding

    def test_it_is_named(self, finding):
        assert (finding.kind, finding.name) == ("import", "Det")

    def test_it_is_told_from_one_that_is_mishandled(self, finding):
        assert "lacks" in finding.detail

    def test_its_script_fails_in_the_same_way(self, finding):
        outcome = run_plain(finding.script)
        assert outcome.code == 1
        assert "same failure" in outcome.text

    def test_its_script_passes_once_the_model_imports(self, finding, save, cpu):
        path = edit(save(finding.script.read_text()), "Det (", "Abs (")
        assert cpu(path).code == 0

    def test_its_script_is_skipped_without_the_framework(self, finding, save, cpu):
        path = edit(save(finding.script.read_text()), '= "onnx"', '= "not_installed"')
        assert cpu(path).code == 125

    def test_reading_undoes_rendering(self, finding):
        path = finding.script
        case = graph_of(read_file(path), path)
        assert graph_files(case, path.name) == {path.name: path.read_text()}

    @pytest.mark.parametrize(
        ("verb", "code"), [("list", 0), ("upgrade", 0), ("run", 1)]
    )
    def test_other_verbs_take_it(self, verb, code, finding, cli):
        assert cli(verb, finding.script)[0] == code

    def test_its_report_has_a_program_that_fails(self, finding):
        assert "OpNotImplemented" in run_plain(program_in(finding.report)).text


def test_a_mishandled_node_keeps_only_those_that_it_needs(tmp_path):
    [finding] = reprogen.verify(parsed(COMPARES_ITS_BATCH), out_dir=tmp_path).findings
    source = read_file(finding.script).module.node
    kept = [op for op in ("Relu", "Tanh", "Shape", "Gather", "Where") if op in source]
    assert (finding.kind, finding.name, finding.confirmed) == (
        "import",
        "Greater",
        True,
    )
    assert "mishandles" in finding.detail
    assert kept == ["Shape", "Gather"]


def test_three_faults_take_one_run_and_a_repeat_is_none(tmp_path):
    found = reprogen.verify(parsed(THREE_FAULTS), [values((3, 2, 2))], out_dir=tmp_path)
    assert [each for each in named(found) if each[1] != "Celu"] == [
        ("import", "Det", True),
        ("import", "LpNormalization", True),
        ("operator", "Min", True),
    ]


def test_two_wrong_operators_of_a_model_that_runs(tmp_path):
    model = parsed("""(float[6, 8] x) => (float[6, 8] y) {
        a = Log(x)
        b = Min(a, x)
        c = Max(b, x)
        d = Tanh(c)
        y = Min(a, d)
    }""")
    found = reprogen.verify(model, [values()], out_dir=tmp_path)
    assert named(found) == [("operator", "Min", True), ("operator", "Max", True)]


@pytest.mark.parametrize(
    "graph",
    [
        "(float[2, 3] x, float[4, 5] z) => (float[2, 3] y) { y = Add(x, z) }",
        "(float[2] x) => (float[2] y) { y = NoSuchOperator(x) }",
        "(float[2] x) => (float[2] y) { y = Add(x, undefined) }",
        "(float[6] x) => (float[a, b] y) <int64[2] s = {4, 4}> { y = Reshape(x, s) }",
    ],
)
def test_an_invalid_model_is_bad_input(graph, cli, save, tmp_path):
    code, _, err = cli("verify", save(parsed(graph).SerializeToString(), "bad.onnx"))
    assert code == 2
    assert "bad.onnx: the model is invalid" in err
    assert not (tmp_path / "findings").exists()


def test_an_operator_that_no_framework_runs_hides_no_other(tmp_path):
    model = parsed("""(float[2, 2] x) => (float y) {
        a = my.ops.Mine(x)
        b = Relu(a)
        y = Det(b)
    }""")
    found = reprogen.verify(model, out_dir=tmp_path)
    assert named(found) == [("import", "Mine", True), ("import", "Det", True)]


def test_an_operator_in_a_branch_is_named_and_not_its_if(tmp_path):
    model = parsed("""(bool c, float[1, 1] x) => (float y) {
        y = If(c) <
            then_branch = t () => (float a) { a = Det(x) },
            else_branch = e () => (float b) { b = ReduceSum<keepdims = 0>(x) }
        >
    }""")
    assert named(reprogen.verify(model, out_dir=tmp_path)) == [("import", "Det", True)]


def test_weights_in_attributes_and_inputs_stay_private(tmp_path):
    model = parsed(
        f"""(float[2, 3] x) => (float[2, 3] y) <float[3] w = {{{SECRET}, 1, 2}}> {{
        a = ai.onnx.ml.Scaler<offset = [{SECRET}, 1.0, 2.0], scale = [1.0]>(x)
        y = my.ops.Mine<owner = "Ada's notes">(a, w)
    }}"""
    )
    model.graph.node[1].doc_string = "Ada's notes"
    found = reprogen.verify(model, [np.full((2, 3), SECRET)], out_dir=tmp_path)
    cases = [graph_of(read_file(each.script), each.script) for each in found.findings]
    arrays = [a for case in cases for a in (*case.node.inputs, *case.node.weights)]
    text = "".join(path.read_text() for path in tmp_path.iterdir())
    assert [each.name for each in found.findings] == ["Scaler", "Mine"]
    assert not any(SECRET in each for each in arrays)
    assert "1234.5" not in text
    assert "Ada" not in text


CRASH = "import ctypes\nRelu.get_converter = lambda _: ctypes.string_at(8)\n"
PROGRAM = """
import onnx
from tvm.relax.frontend.onnx import from_onnx
from_onnx(onnx.load("model.onnx"))
"""


@pytest.fixture
def captured(cli, save, monkeypatch, tmp_path):
    """`change` reaches every Python that imports the frontend, as a fault of TVM's would."""

    def capture(graph, change=""):
        save(parsed(graph).SerializeToString(), "model.onnx")
        site = "import tvm\nfrom tvm.relax.frontend.onnx.onnx_frontend import *\n"
        if change:
            save(site + change, "site/sitecustomize.py")
            monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
        program = save(PROGRAM, "program.py")
        code, *_ = cli("capture", "--json", "f.json", "--", sys.executable, program)
        return code, json.loads((tmp_path / "f.json").read_text())

    return capture


def test_capture_finds_it_with_no_inputs_to_go_by(captured):
    code, found = captured(LACKS_DET)
    assert code == 1
    assert [(f["kind"], f["name"], f["confirmed"]) for f in found["findings"]] == [
        ("import", "Det", True)
    ]


def test_capture_blames_tvm_for_no_invalid_model(captured):
    _, found = captured("(float[2] x) => (float[2] y) { y = NoSuchOperator(x) }")
    assert found["findings"] == []
    assert "invalid" in found["unexplained"]


@pytest.mark.slow
def test_a_node_that_gives_a_wrong_type_is_named_and_not_the_one_that_notices(captured):
    halves = (
        "lambda bb, inputs, *_: relax.op.astype(relax.op.tanh(inputs[0]), 'float16')"
    )
    _, found = captured(
        "(float[2] x) => (float[2] y) { a = Tanh(x) \n b = Neg(a) \n y = Add(b, x) }",
        f"Tanh.get_converter = lambda _: {halves}\n",
    )
    assert [(f["kind"], f["name"]) for f in found["findings"]] == [("operator", "Tanh")]


@pytest.mark.slow
def test_a_program_that_dies_in_the_frontend(captured):
    code, found = captured("(float[2] x) => (float[2] y) { y = Relu(x) }", CRASH)
    assert code == 139
    assert [(f["kind"], f["name"]) for f in found["findings"]] == [("import", "Relu")]


@pytest.mark.slow
def test_a_crash_in_the_frontend_hides_no_later_fault(captured):
    _, found = captured(LACKS_DET, CRASH)
    assert [(f["name"], f["confirmed"]) for f in found["findings"]] == [
        ("Relu", True),
        ("Det", True),
    ]


@settings(max_examples=10)
@given(st.lists(st.sampled_from(["Abs", "Neg", "Tanh"]), min_size=1, max_size=120))
def test_a_model_run_in_pieces_gives_what_it_gives_whole(tmp_path_factory, operators):
    import onnxruntime

    nodes = "\n".join(f"v{n + 1} = {op}(v{n})" for n, op in enumerate(operators))
    last = f"v{len(operators)}"
    model = parsed(f"(float[200, 100] v0) => (float[200, 100] {last}) {{ {nodes} }}")
    seen, x = [], values((200, 100))
    with watching_imports(seen.append):
        from_onnx(model)
    store = ValueStore(tmp_path_factory.mktemp("values"))
    source_model(seen[-1]).evaluate([x], store)
    whole = onnxruntime.InferenceSession(model.SerializeToString())
    np.testing.assert_array_equal(store[last], whole.run(None, {"v0": x})[0])


@pytest.mark.parametrize(
    ("graph", "given"),
    [
        (
            "(int64[3] ids) => (int64[2] y) <int64[1] a = {0}> "
            "{ u = Unsqueeze(ids, a) \n s = Shape(u) \n y = Neg(s) }",
            np.array([31337, 20481, 15999]),
        ),
        (
            "(float[1, 1, 2, 2] k) => (float[1, 1, 2, 2] y) { y = Attention(k, k, k) }",
            np.full((1, 1, 2, 2), 31337, "float32"),
        ),
        (
            "(float[2] x) => (float[2] y) "
            '{ y = my.ops.Mine<scales = [31337.0], ids = [31337], table = "T31337">(x) }',
            np.ones(2),
        ),
    ],
    ids=["beside a shape", "under a shape's name", "in an unknown operator"],
)
def test_what_only_looks_like_a_shape_stays_private(graph, given, tmp_path):
    [finding] = reprogen.verify(parsed(graph, 23), [given], out_dir=tmp_path).findings
    assert "31337" not in finding.report.read_text()


@pytest.mark.parametrize(
    "rest",
    [
        "(float[n, 4, 7, 7] x) => (float[n, 4, 7, 7] y) { a = Celu(x) \n "
        'y = AveragePool<kernel_shape = [3, 3], auto_pad = "SAME_UPPER">(a) }',
        "(float[1, 2] x) => (seq(map(int64, float)) y) { a = Celu(x) \n "
        "y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(a) }",
        "(float[1, 1, 2, 2] x, float[4] s) => (float[a, b, c, d] y) { a = Celu(x) \n "
        'y = Resize(a, "", s) }',
        '(float[2] x, int64 i) => (float[2] y, string z) <string[2] w = {"a", "b"}> '
        "{ z = Gather(w, i) \n y = Celu(x) }",
    ],
    ids=["sevens", "maps", "made-up scales", "text"],
)
def test_an_odd_neighbour_neither_hides_a_refusal_nor_is_its_effect(rest, tmp_path):
    names = [
        each.name for each in reprogen.verify(parsed(rest), out_dir=tmp_path).findings
    ]
    assert "Celu" in names
    assert "AveragePool" not in names
