"""The corpus's programs, as their reporters have them. REPROGEN_CORPUS names its folder."""

import json
import sys
from pathlib import Path

import pytest

from reprogen.script.read import read_file

from ..support import run_plain

pytestmark = pytest.mark.corpus
CULPRITS = {
    "onnx_compare_dynamic_batch": ("import", "Greater"),
    "matmul_of_sum_loses_out_dtype": ("pass", "ExpandMatmulOfSum"),
    "onnx_min_drops_nan": ("operator", "Min"),
    "reverse_compute_at_after_reorder": ("schedule", "reverse_compute_at"),
    "row_max_nan_cuda_vs_llvm": ("codegen", "max"),
    "floor_divide_by_zero_kills_process": ("values", "floor_divide"),
    "half_softmax_overflows": ("values", "fused_matmul_tir_exp"),
    "batch_norm_cuda_undeclared_buffer": ("schedule", "reverse_compute_inline"),
    "fuse_tir_nested_tuple": ("pass", "FuseTIR"),
    "parallel_matmul_of_a_vector": ("pass", "CombineParallelMatmul"),
}


@pytest.fixture
def findings_of(corpus, cli, tmp_path, with_standin, toolkit):
    def capture(name):
        program = corpus / "programs" / f"{name}.py"
        cli("capture", "--check", "--json", "f.json", "--", sys.executable, program)
        return json.loads((tmp_path / "f.json").read_text())["findings"]

    return capture


@pytest.mark.parametrize("name", CULPRITS)
def test_its_culprit_is_named(name, findings_of, tmp_path):
    [finding] = findings_of(name)
    assert (finding["kind"], finding["name"]) == CULPRITS[name]
    assert finding["confirmed"]
    outcome = run_plain(tmp_path / finding["script"])
    assert outcome.code == 1, outcome.text
    assert "same failure" in outcome.text, outcome.text


@pytest.mark.parametrize("name", ["paged_attention", "tirx_kernels"])
def test_a_right_one_has_no_finding_and_no_failing_script(name, findings_of, cli):
    assert findings_of(name) == []
    target = ["--target", "native"] if name == "paged_attention" else []
    code, out, _ = cli("run", "captured", *target, "--max-time", 0, "--json", "-")
    results = json.loads(out)["results"]
    assert code == 0
    assert "failed" not in {each["status"] for each in results}
    assert "parse" not in {each["stage"] for each in results}
    called = [
        each for each in results if any(row["weight"] for row in each["measurements"])
    ]
    assert len(called) >= 2
    assert {each["status"] for each in called} == {"passed"}


def test_paged_attention_is_checked_under_the_emulator(corpus, cli):
    program = sys.executable, corpus / "programs/paged_attention.py", "cuda"
    assert cli("capture", "--emulate", "--", *program)[0] == 0
    attention = list(Path("captured").glob("batch_*_kv.py"))
    assert all(read_file(path).inputs for path in attention)
    code, out, _ = cli("run", *attention, "--emulate", "--json", "-")
    rows = [row for each in json.loads(out)["results"] for row in each["measurements"]]
    called = [(row["check"], row["reference"]) for row in rows if row["weight"]]
    assert code == 0
    assert called == [("matched", "supplied")] * 3


def test_cumsum_is_right_only_while_a_warp_is_in_step(corpus, cli):
    code, _, err = cli(
        "emulate", "--", sys.executable, corpus / "programs/sort_cumsum_topk.py"
    )
    assert code == 0
    assert "cumsum_kernel can be right only while a warp moves in step" in err
