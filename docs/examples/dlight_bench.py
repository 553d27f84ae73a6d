"""Time two schedules on the 7B models: python docs/examples/dlight_bench.py [TARGET]"""

import sys

import tvm
from tvm.s_tir import dlight as dl
from tvm.s_tir.transform import DefaultGPUSchedule

from reprogen import DlightBench


def my_sampler(dym_vars, sample_idx, sample_num):
    return dict.fromkeys(dym_vars, 2**sample_idx)


with tvm.target.Target(sys.argv[1] if len(sys.argv) > 1 else "nvidia/geforce-rtx-3070"):
    DlightBench.benchmark(
        "vicuna_v1_7b_fp16", func_names=["matmul"], passes=[DefaultGPUSchedule()]
    )
    DlightBench.benchmark(
        "llama_2_7b_chat_hf_q4f16_1",
        category="GEMV",
        passes=[dl.ApplyDefaultSchedule(dl.gpu.GEMV())],
        sample_func=my_sampler,
        sample_num_per_func=10,
    )
