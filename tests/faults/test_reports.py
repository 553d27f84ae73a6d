"""The Markdown report of each finding, and the reducing behind it."""

import json
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from tvm import relax

import reprogen
from reprogen.faults.diagnose.storing import graph_of, json_graph
from reprogen.frontend.extract.install import tvm_versions
from reprogen.model.failure import Cause
from reprogen.model.finding import Finding, Kind
from reprogen.model.graph import GraphReproducer
from reprogen.report.bug_report import FindingFacts, finding_report
from reprogen.script import graph_script
from reprogen.script.read import read_file

from .. import models
from ..models import SECRET, parsed, relax_module
from ..support import program_in, run_plain

LARGE_MIN = parsed("""(float[60, 80] x) => (float[60, 80] y) {
    a = Log(x)
    y = Min(a, x)
}""")
SECRETS = SECRET * np.sign(models.values((60, 80)))


@pytest.mark.reduces
class TestAReport:
    @pytest.fixture(scope="class")
    @classmethod
    def finding(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("report")
        [finding] = reprogen.verify(LARGE_MIN, [SECRETS], out_dir=folder).findings
        return finding

    def test_it_has_a_title_and_tvms_headings(self, finding):
        text = re.sub(r"(?s)```.*?```", "", finding.report.read_text())
        assert re.findall(r"(?m)^#+ (.*)", text) == [
            "[Bug] [onnx] The operator `Min` is wrong",
            "Expected behavior",
            "Actual behavior",
            "Environment",
            "Steps to reproduce",
            "Triage",
        ]

    def test_it_has_the_versions(self, finding):
        assert f"- tvm: {tvm_versions().tvm}\n" in finding.report.read_text()

    def test_its_program_fails(self, finding):
        assert "AssertionError" in run_plain(program_in(finding.report)).text

    def test_its_program_is_short_and_reduced(self, finding):
        text = program_in(finding.report).read_text()
        assert text.count("\n") <= 30
        assert "float[1,1] x0" in text

    def test_the_json_names_it(self, finding):
        assert finding.as_json()["report"] == str(finding.report)


def test_with_no_reducing_large_arrays_are_drawn(tmp_path):
    with reprogen.capture(tmp_path, check=True, reduce_time=0):
        module = relax_module(relax.op.exp, (60, 80))
        module = relax.transform.LegalizeOps({"relax.exp": as_tanh})(module)
        models.run(module, models.values((60, 80)))
    [report] = tmp_path.glob("*.md")
    assert "rng.uniform(" in report.read_text()
    assert "AssertionError" in run_plain(program_in(report)).text


def as_tanh(builder, call):
    from tvm import topi

    return builder.call_te(topi.tanh, *call.args)


def test_it_has_no_value_even_if_the_script_keeps_them(tmp_path):
    model = parsed("(float[2] x) => (float[2] y) { a = Log(x) \n y = Min(a, x) }")
    given = np.array([-SECRET, SECRET])
    [finding] = reprogen.verify(
        model, [given], out_dir=tmp_path, keep_values=True
    ).findings
    assert "1234.5" not in program_in(finding.report).read_text()
    assert "1234.5" not in finding.report.read_text()


def test_a_report_that_was_edited_is_not_replaced(tmp_path):
    model = parsed("(float[2, 2] x) => (float y) { y = Det(x) }")
    (tmp_path / "import_Det.md").write_text("my notes")
    [finding] = reprogen.verify(model, out_dir=tmp_path).findings
    assert finding.report.name == "import_Det-1.md"
    assert (tmp_path / "import_Det.md").read_text() == "my notes"


def test_a_name_from_a_model_stays_text():
    finding = Finding(Kind.IMPORT, "a`\n# b <img>", "")
    text = finding_report(finding, FindingFacts("```\n# c"), is_a_failed_build=False)
    assert text.startswith("# [Bug] The operator `a'\\n# b <img>` can't")
    assert "````text\n```\n# c\n````" in text


@pytest.mark.slow
def test_ctrl_c_keeps_the_best_so_far(save, tmp_path):
    np.savez(tmp_path / "x.npz", SECRETS)
    model = save(LARGE_MIN.SerializeToString(), "model.onnx")
    command = [sys.executable, "-m", "reprogen", "verify", model, "--inputs", "x.npz"]
    command += ["--json", "f.json"]
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as run:
        next(line for line in run.stderr if "reducing" in line)
        run.send_signal(signal.SIGINT)
        run.stderr.read()
    [finding] = json.loads((tmp_path / "f.json").read_text())["findings"]
    assert run.returncode == 130
    assert finding["confirmed"]
    assert (tmp_path / finding["report"]).exists()


def masked(x):
    hidden = models.layers(x, 6)
    return relax.op.tanh(relax.op.maximum(hidden, relax.const(-np.inf, "float32")))


def test_a_constant_of_minus_infinity_stays_tvmscript():
    assert not graph_of(relax_module(masked)).is_json


def test_a_module_that_is_stored_as_json_reduces(cli, tmp_path):
    source = 'def the_pass(mod):\n    assert "maximum" not in mod.script(), "no mask"\n'
    failure = Cause(("AssertionError: no mask",), "AssertionError: no mask")
    graph = json_graph(relax_module(masked))
    case = GraphReproducer(Kind.PASS, "Mine", graph, failure, tvm_versions(), source)
    for name, content in graph_script.graph_files(case, "big.py").items():
        (tmp_path / name).write_text(content)
    cli("reduce", "big.py", "-o", small := tmp_path / "small.py")
    reduced = graph_script.graph_of(read_file(small), small)
    assert re.findall(r" = R\.(\w+)", reduced.graph.text) == ["maximum"]
    assert reduced.given_arrays == []


@pytest.mark.reduces
def test_reducing_leaves_no_second_private_file(tmp_path):
    """TVM gets it wrong only where the whole input is zero, as no stand-in's is."""
    model = parsed(
        "(float[6] x) => (uint8[6] y, float s, uint8 z) { y, s, z = DynamicQuantizeLinear(x) }"
    )
    [finding] = reprogen.verify(model, [np.zeros(6)], out_dir=tmp_path).findings
    assert list(tmp_path.glob("*.npz")) == [finding.private]
    assert "np.testing" in program_in(finding.report).read_text()
