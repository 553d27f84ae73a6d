"""Starts the emulator as a card: it looks for no hazards, and errs as fast math may.

Neither the script under test nor the TVM wheel is changed, and TVM isn't imported early.
"""

import ctypes
import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parents[1]
FOLDER = Path(os.environ["STANDIN_DIR"])

# Under a name of its own, so that `reprogen` is no more importable than it was.
spec = importlib.util.spec_from_file_location(
    "standin_base", HERE.parents[1] / "reprogen/__init__.py"
)
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
process = importlib.import_module("standin_base.emulator.process")


class Card(process.Driver):
    kernel_flags = (
        "-fno-sanitize=all",
        "-DEMU_IS_CHECKED=false",
        f'-DEMU_MATHS="{HERE}/fast_math.h"',
    )

    def host_source(self, cuda, name, architecture):
        # With no access watched, nothing else keeps TVM's reductions in step.
        cuda = re.sub(
            r"(?m)^(.*\(volatile \w+\*\).*;)$", r"\1 __syncwarp(__activemask());", cuda
        )
        if "one_ptr" in cuda and not os.environ.get("STANDIN_BROKEN"):
            os.environ.pop("STANDIN_FAULT", None)
        if os.environ.get("STANDIN_DROP_BARRIERS"):
            cuda = cuda.replace("__syncthreads();", "")
        return super().host_source(cuda, name, architecture)


front = ctypes.CDLL(str(FOLDER / "card.so"), ctypes.RTLD_GLOBAL)
card = Card(FOLDER / "emulator.so")
front.standin_connect(ctypes.c_void_p(card.native._handle))
ctypes.CDLL(str(FOLDER / "runtime.so"))
process.keep_sources()
