"""After each of TVM's real CUDA compiles, builds the same source for the host.

Neither the script under test nor the TVM wheel is changed, and nothing is imported early.
"""

import hashlib
import importlib.machinery
import os
import re
import subprocess
import sys
from pathlib import Path

HEADER = Path(__file__).parents[1] / "threads.h"
FLAGS = (
    "-std=c++17 -O1 -mf16c -w -fno-strict-aliasing -fvisibility=hidden -shared -fPIC"
)


def host_source(cuda):
    kernels = set(
        re.findall(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\(", cuda)
    )
    code = re.sub(
        r"#include <(cuda|cuda_fp16|cuda_bf16|mma|math_constants)\.h>", "", cuda
    )
    code = re.sub(
        r"extern __shared__ .*?(\w+) (\w+)\[\];",
        r"\1* \2 = (\1*)emu::dynamic_shared;",
        code,
    )
    code = re.sub(r"__shared__ (alignas\(\d+\))", r"\1 __shared__", code)
    # TVM's shared-memory reductions count on a warp's threads moving in step.
    code = re.sub(r"(?m)^(.*\(volatile \w+\*\).*;)$", r"\1 __syncwarp();", code)
    cooperative = bool(re.search(r"__sync|__shfl|wmma::|__shared__", code))
    if os.environ.get("STANDIN_DROP_BARRIERS"):
        code = code.replace("__syncthreads();", "")
    return "\n".join(
        [
            f"#define EMU_COOPERATIVE {int(cooperative)}",
            f"#define EMU_DYNAMIC_SHARED {int('emu::dynamic_shared' in code)}",
            f'#include "{HEADER}"',
            code,
            *(f"EMU_KERNEL({name})" for name in sorted(kernels)),
        ]
    )


def host_library(cuda):
    source = host_source(cuda)
    library = Path(
        os.environ["STANDIN_DIR"],
        hashlib.sha256(source.encode()).hexdigest()[:16] + ".so",
    )
    if not library.exists():
        partial = library.with_suffix(f".{os.getpid()}")
        command = ["g++", *FLAGS.split(), "-xc++", "-", "-o", partial]
        subprocess.run(command, input=source, text=True, check=True)
        partial.replace(library)
    return library


class AfterImport:
    """Wraps `compile_cuda` once TVM has defined it."""

    def find_spec(self, name, path, target=None):
        if name != "tvm.support.nvcc":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_wrap(module):
            execute(module)
            real = module.compile_cuda

            def compile_cuda(code, *args, **kwargs):
                cubin = real(code, *args, **kwargs)
                return bytearray(f"HOST {host_library(code)}\0".encode() + bytes(cubin))

            module.compile_cuda = compile_cuda

        spec.loader.exec_module = execute_and_wrap
        return spec


if __name__ != "<run_path>":
    sys.meta_path.insert(0, AfterImport())
