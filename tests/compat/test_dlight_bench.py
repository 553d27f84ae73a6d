"""DlightBench, and the timing functions of TVM's own benchmark module."""

import dataclasses
import runpy
import sys

import pytest
import tvm
from tvm.s_tir import dlight as dl
from tvm.s_tir.meta_schedule.runner import EvaluatorConfig

import reprogen
from reprogen import DlightBench
from reprogen.compat import dlight_bench, measuring
from reprogen.frontend.sources import llama

from .. import kernels
from ..support import ROOT

CONFIG = EvaluatorConfig(number=1, repeat=4, min_repeat_ms=0)


def test_passes_samplers_and_categories(with_standin, capsys):
    DlightBench.register_bench_workload(kernels.matmul(1, 64, 256), "mine", "gemv")
    DlightBench.register_bench_workload(
        tvm.script.from_source(kernels.module(kernels.dynamic(name="twice"))),
        "mine",
        "twice",
    )
    step = 3
    with tvm.target.Target("nvidia/geforce-rtx-3070"):
        [gemv] = DlightBench.benchmark(
            "mine",
            category="GEMV",
            passes=[dl.ApplyDefaultSchedule(dl.gpu.GEMV())],
            evaluator_config=CONFIG,
        )
        [twice] = DlightBench.benchmark(
            "mine",
            func_names=["twice"],
            passes=[tvm.s_tir.transform.DefaultGPUSchedule()],
            evaluator_config=CONFIG,
            sample_func=lambda names, index, count: dict.fromkeys(
                names, step * index + count
            ),
            sample_num_per_func=2,
        )
        [broken] = DlightBench.benchmark(
            "mine", func_names=["twice"], passes=[lambda _: 1 / 0]
        )
    [row] = gemv["measurements"]
    assert (gemv["prim_func"], row["check"], len(row["times"])) == (
        "gemv",
        "matched",
        4,
    )
    assert "__shfl" in gemv["builds"][0]["cuda_source"]
    assert [(row["variables"], row["check"]) for row in twice["measurements"]] == [
        ({"n": 2}, "matched"),
        ({"n": 5}, "matched"),
    ]
    assert (broken["status"], broken["stage"]) == ("failed", "schedule")
    assert "Time(us)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("model", "dtype"),
    [("vicuna_v1_7b_fp16", "float16"), ("llama_2_7b_chat_hf_q4f16_1", "uint32")],
)
def test_built_in_models_are_7b(model, dtype):
    pairs = [
        pair for pair in dlight_bench._workloads(model) if pair.relax_func == "decode"
    ]
    weights = [
        (p.calls, a)
        for p in pairs
        if "matmul" in p.prim_func
        for a in p.cases[0].args
        if len(a.shape) == 2 and a.dtype == dtype
    ]
    count = sum(
        calls * arg.shape[0] * arg.shape[1] * (8 if dtype == "uint32" else 1)
        for calls, arg in weights
    )
    assert round(count / 1e9, 1) == 6.6


def test_unknown_names():
    for arguments, words in (
        ({"model_name": "x"}, "vicuna"),
        ({"func_names": ["x"]}, "matmul"),
        ({"category": "x"}, "GEMV"),
    ):
        with pytest.raises(reprogen.ReprogenError, match=words):
            DlightBench.benchmark(
                **{"model_name": "vicuna_v1_7b_fp16", "passes": []} | arguments
            )


def test_upstream_timing_functions():
    module = tvm.script.from_source(
        kernels.module(kernels.dynamic(name="twice"), kernels.calling("twice", "twice"))
    )
    common = {"target": "llvm", "evaluator_config": CONFIG}
    infos, median, deviation = reprogen.benchmark(
        module["twice"],
        dym_var_sample={"n": 6},
        args=[(("n",), "float32")] * 2,
        **common,
    )
    assert infos == [((6,), "float32")] * 2
    assert median > 0
    assert deviation >= 0
    rows = reprogen.benchmark_prim_func(
        module["twice"],
        dym_var_sample_func=lambda names: {"n": 9},
        weight=3,
        sort_by="Time(us)",
        **common,
    )
    assert [(row["InputInfo"], row["Weight"], row["Check"]) for row in rows] == [
        ("n=9", 3, "matched")
    ]
    [row] = reprogen.benchmark_relax_func(module, "main", evaluator_config=CONFIG)
    assert (row["PrimFunc"], row["Weight"]) == ("twice", 2)


@pytest.mark.parametrize("target", ["llvm", "nvidia/geforce-rtx-3070"])
@pytest.mark.slow
def test_the_example_program_on_a_narrower_model(
    target, with_standin, monkeypatch, capsys
):
    monkeypatch.setattr(llama, "LLAMA_7B", llama.Config(128, 2, 256, vocabulary=256))
    monkeypatch.setattr(dlight_bench, "_built_in", dlight_bench._built_in.__wrapped__)
    monkeypatch.setattr(sys, "argv", ["example", target])
    quick = dataclasses.replace(measuring.OPTIONS, max_time=0, cpu_budget=0.5)
    monkeypatch.setattr(measuring, "OPTIONS", quick)
    monkeypatch.setenv("STANDIN_LAZY", "1")
    runpy.run_path(str(ROOT / "docs/examples/dlight_bench.py"))
    out = capsys.readouterr().out
    assert out.count("Time(us)") == 2, out
    assert " matched" in out, out
    assert "failed" not in out, out
