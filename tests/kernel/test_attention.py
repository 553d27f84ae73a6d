"""The kernels of TVM's paged KV cache: made-up tables, and attention in NumPy."""

import re

import pytest
import tvm
from tvm.relax.frontend.nn.llm import kv_cache

import reprogen
from reprogen.engine.running import run
from reprogen.frontend.extract.printing import Printer
from reprogen.kernel import analysing
from reprogen.kernel.inputs import fills
from reprogen.model.options import RunOptions
from reprogen.script.opening import open_kernel
from reprogen.script.read import read_file

from .. import standin
from ..support import reproducer_of

TARGET = tvm.target.Target("nvidia/geforce-rtx-3070")
HEADS = (1, 2, 64, "float16")
KERNELS = {
    "decode": lambda: kv_cache._attention_decode(*HEADS, False, {}, TARGET),
    "sliding prefill": lambda: kv_cache._attention_prefill(*HEADS, True, {}, TARGET),
    "ragged": lambda: kv_cache._attention_prefill_ragged(
        1, 2, 64, 64, "float16", {}, TARGET
    ),
    "paged tree": lambda: kv_cache.tree_attn_with_paged_kv_cache(*HEADS, {}, TARGET),
}


def small(variables, index, count):
    """The second sample has two sequences, of several pages each."""
    batch = {"B": 2, "batch_size": 2}
    return {name: batch.get(name, 21) if index else 1 for name in variables}


@pytest.fixture
def generated(tmp_path):
    def generate(func):
        module = tvm.IRModule({str(func.attrs["global_symbol"]): func})
        [path] = reprogen.generate(
            module, tmp_path / "scripts", sampler=small, sample_num=2
        )
        return path

    return generate


@pytest.mark.parametrize("name", KERNELS)
def test_tvms_kernel_matches_plain_attention(name, generated, emulator):
    reproducer = open_kernel(generated(KERNELS[name]()))
    result = run(reproducer, RunOptions(cpu_budget=100), emulator)
    assert result.status == "passed", result.error
    assert [row.check for row in result.measurements] == ["matched"] * 2


@pytest.mark.slow
def test_a_wrong_mask_is_caught_and_the_kernel_is_timed(generated, gpu):
    path = generated(KERNELS["ragged"]())
    outcome = gpu(path)
    assert outcome.code == 0
    assert all(row["times"] for row in outcome.rows)
    path.write_text(path.read_text().replace("+ row_ + 1,", "+ row_ + 2,"))
    assert gpu(path).verdict == (1, "failed", "check")


@pytest.mark.slow
def test_the_cu_export_holds_the_tables(generated, cli, tmp_path, standin_env):
    code, source, _ = cli("export", generated(KERNELS["decode"]()), "--format", "cuda")
    done = standin.run_program(source, tmp_path, standin_env)
    assert (code, done.returncode, done.stdout.count("matched")) == (0, 0, 2)


def test_a_search_for_safer_ranges_would_change_nothing(generated, monkeypatch):
    def searching(flow, guess, samples, given, ignore_hazards):
        assert ignore_hazards
        return fills.settle_fills(flow, guess, samples, given, False)

    unsearched = generated(KERNELS["decode"]()).read_text()
    monkeypatch.setattr(analysing, "settle_fills", searching)
    assert generated(KERNELS["decode"]()).read_text() == unsearched


def test_another_kind_of_rotation_is_not_judged(generated):
    func = kv_cache._attention_decode(*HEADS, False, {"rope_type": "gptj"}, TARGET)
    assert "rotated" not in read_file(generated(func)).reference


def test_threads_that_meet_in_an_argument_get_no_numpy_form(generated):
    path = generated(kv_cache._merge_state_inplace(2, 64, "float16", TARGET, "merge"))
    assert open_kernel(path).analysis.no_numpy == "threads that meet in an argument"


@pytest.fixture(scope="module")
def decode():
    module = tvm.IRModule({"decode": KERNELS["decode"]()})
    return Printer(module).kernel("decode")


def test_it_is_known_under_any_names(decode):
    other = re.sub(
        r"\b(sm_scale|pages|lse|page_table_indptr|rotary_mode)\b", r"my_\1", decode
    )
    assert reproducer_of(other).reference == reproducer_of(decode).reference is not None


NEAR_MISSES = {
    "one more scalar": ("sm_scale: T.float32", "sm_scale: T.float32, slope: T.float32"),
    "scalars in another order": (
        "rope_theta: T.float32, sm_scale: T.float32",
        "sm_scale: T.float32, rope_theta: T.float32",
    ),
    "a scale of its own": ("1.4426950408889634", "0.18"),
    "capped scores": ("T.exp2(", "T.tanh("),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_reported_and_not_judged(name, decode):
    with pytest.warns(UserWarning, match="attention"):
        script = reproducer_of(decode.replace(*NEAR_MISSES[name]))
    assert script.reference is None
