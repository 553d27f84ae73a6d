"""The script's CUDA path, through the stand-in driver."""

import json
import runpy
import sys

import pytest

import reprogen
from reprogen.frontend.sources.llama import Config, decoder_layer

from .. import kernels
from ..support import QUICK, ROOT, run_cold


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layer")
    for name, quantised in (("fp16", False), ("q4", True)):
        for index, module in enumerate(
            decoder_layer(Config(256, 4, 512, quantised=quantised))
        ):
            reprogen.generate(
                module, folder / name, model_name=str(index), variables={"n": [1, 37]}
            )
    return folder


@pytest.fixture
def simple(script):
    return script(kernels.dynamic())


@pytest.mark.parametrize(
    ("name", "rule", "feature"),
    [
        ("fp16/decode_matmul.py", "GEMV", "__shfl_down_sync"),
        ("q4/decode_matmul_down_add.py", "GEMV", ">>"),
        ("fp16/prefill_matmul.py", "Matmul", "wmma"),
        ("fp16/prefill_attention_scores.py", "Matmul", "__syncthreads"),
        ("fp16/prefill_rms_norm.py", "Reduction", "__shared__"),
        ("fp16/prefill_softmax.py", "GeneralReduction", "exp"),
        ("fp16/prefill_split_rotary.py", "Fallback", "sin"),
    ],
)
def test_dlight_kernels_compute_the_right_numbers(name, rule, feature, layer, gpu):
    outcome = gpu(layer / name)
    assert (outcome.code, outcome.checks) == (0, {"matched"}), outcome.text
    assert f"dlight's {rule} rule" in outcome.text
    assert feature in outcome.result["builds"][0]["cuda_source"]
    assert ("with tensor cores" in outcome.text) == (feature == "wmma")


def test_bfloat16(script, gpu):
    outcome = gpu(script(kernels.matmul(1, 64, 512, "bfloat16")))
    assert outcome.checks == {"matched"}, outcome.text


def test_missing_barrier_is_a_wrong_result(layer, gpu):
    assert gpu(
        layer / "fp16/prefill_attention_scores.py", STANDIN_DROP_BARRIERS=1
    ).verdict == (1, "failed", "check")


def test_cold_start_goes_through_the_whole_driver(simple, standin_env, tmp_path):
    log = tmp_path / "calls"
    outcome = run_cold(simple, env=standin_env | {"STANDIN_LOG": str(log)})
    assert (outcome.code, outcome.checks) == (0, {"matched"})
    calls = [line.split()[2] for line in log.read_text().splitlines()]
    assert set(calls) == {"malloc", "copy", "load", "launch", "event"}
    assert calls.count("load") == 1
    assert "not a GPU" in outcome.text


@pytest.mark.parametrize(
    ("fault", "verdict", "words"),
    [
        ("out_of_memory", (125, "skipped", "run"), "too large"),
        ("no_kernel_image", (125, "skipped", "run"), "doesn't load"),
        ("illegal_address", (1, "failed", "run"), "illegal memory access"),
        ("launch_failure", (1, "failed", "run"), "launch failure"),
        ("hang", (1, "failed", "run"), "hang"),
    ],
)
def test_faults(fault, verdict, words, simple, gpu):
    outcome = gpu(simple, "--timeout", 8, STANDIN_FAULT=fault)
    assert outcome.verdict == verdict
    assert words in outcome.text


def test_a_sample_too_large_for_the_card_is_skipped(simple, gpu):
    outcome = gpu(simple, "--var", "n=8,1000000,9", STANDIN_MEMORY_MIB=1)
    assert outcome.code == 0
    assert [row["check"] for row in outcome.rows] == [
        "matched",
        "not checked",
        "matched",
    ]
    assert "too large" in outcome.rows[1]["reason"]


DYNAMIC_SHARED = kernels.thread_bound(
    store="s[v * 500] = x[v]\n                    y[v] = s[31500 - v * 500]"
).replace(
    "    for b",
    '    s = T.sblock_alloc_buffer((32000,), scope="shared.dyn")\n    for b',
)


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (kernels.thread_bound(threads=2048), "INVALID_VALUE"),
        (
            kernels.thread_bound(threads=1, blocks=70000).replace(
                "blockIdx.x", "blockIdx.y"
            ),
            "INVALID_VALUE",
        ),
        (DYNAMIC_SHARED, "shared memory"),
        (kernels.thread_bound(store="y[v + 16448] = x[v]"), "illegal memory access"),
    ],
    ids=["threads", "grid", "shared", "overrun"],
)
def test_the_cards_limits(kernel, words, script, gpu):
    outcome = gpu(script(kernel))
    assert outcome.verdict == (1, "failed", "run")
    assert words in outcome.text


def test_it_builds_for_the_card_that_is_there_unless_told(simple, gpu):
    outcome = gpu(simple, STANDIN_SM=90)
    about = outcome.result["environment"]
    assert (outcome.code, about["arch"], about["named_target"]) == (
        0,
        "sm_90a",
        "nvidia/geforce-rtx-3070",
    )
    assert "in place of nvidia/geforce-rtx-3070" in outcome.text
    obeyed = gpu(simple, "--target", "nvidia/nvidia-a100", STANDIN_SM=90)
    assert (obeyed.code, obeyed.result["environment"]["arch"]) == (125, "sm_80")


def doubled(x):
    return 2 * x


def test_threads_that_share_memory_need_a_reference(script, gpu):
    def sharing(factor):
        steps = [
            's = T.sblock_alloc_buffer((32,), scope="shared")',
            f"s[v % 32] = x[v] * T.float32({factor})",
            "y[v] = s[v % 32]",
        ]
        return kernels.thread_bound(store=f"\n{' ' * 20}".join(steps))

    outcome = gpu(script(sharing(2)))
    assert (outcome.code, outcome.checks) == (0, {"not checked"})
    assert "memory that threads share" in outcome.text
    assert "--reference" in outcome.text
    assert gpu(script(sharing(2), reference=doubled)).checks == {"matched"}
    assert gpu(script(sharing(3), reference=doubled)).checks == {"mismatched"}


def test_a_reference_that_breaks_is_not_the_kernels_fault(script, gpu):
    path = script(
        kernels.elementwise('T.call_pure_extern("float32", "rsqrtf", T.abs(x[v]))')
    )
    outcome = gpu(path)
    assert (outcome.code, outcome.checks) == (
        0,
        {"not checked"},
    )
    assert "no reference: it failed" in outcome.text


def test_cold_timing_flushes_before_each_run(simple, gpu, tmp_path):
    log = tmp_path / "calls"
    [row] = gpu(simple, "--cold", "--var", "n=8", STANDIN_LOG=log).rows
    calls = [" ".join(line.split()[2:4]) for line in log.read_text().splitlines()]
    last = len(calls) - 1 - calls[::-1].index("copy kind=3")
    assert [call.split()[0] for call in calls[last + 1 :]] == [
        "event",
        "launch",
        "event",
    ]
    assert (row["cold"], row["runs_per_time"]) == (True, 1)
    assert calls.count("copy kind=3") >= len(row["times"])


@pytest.mark.slow
def test_three_schedules_example(tmp_path, cli, with_standin, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path)])
    runpy.run_path(str(ROOT / "docs/examples/three_schedules.py"), run_name="__main__")
    path = tmp_path / "relu_matmul_add.py"
    flags = "--rounds", 5, "--rtol", 1e-4, "--atol", 1e-4, "--json", "-"
    _, out, table = cli("run", path, "--schedule", "naive,tiled,trace", *flags)
    [result] = json.loads(out)["results"]
    assert [(row["schedule"], row["check"]) for row in result["measurements"]] == [
        (name, "matched") for name in ("naive", "tiled", "trace")
    ]
    shares_memory = ["__shared__" in build["cuda_source"] for build in result["builds"]]
    assert shares_memory == [False, True, True]
    assert "1.00x" in table
    assert "sch.cache_read(" in path.read_text()


def test_each_variant_has_its_own_verdict(simple, cli, with_standin):
    flags = "--schedule", "default-gpu,fallback,gemv,none", "--var", "n=5", *QUICK
    code, out, _ = cli("run", simple, *flags, "--json", "-")
    [result] = json.loads(out)["results"]
    assert [(b["status"], b["stage"]) for b in result["builds"]] == [
        ("passed", None),
        ("passed", None),
        ("skipped", "schedule"),
        ("failed", "build"),
    ]
    assert (code, result["status"], result["stage"]) == (1, "failed", "build")


@pytest.mark.parametrize(
    "flags", [["--schedule", "gemv,none"], ["--schedule", "gemv", "--schedule", "none"]]
)
def test_a_script_takes_one_schedule(flags, simple, gpu):
    assert gpu(simple, *flags).code == 2
