"""All that is needed to read and upgrade a script of format 1 or 2, and nothing else."""

from __future__ import annotations

import hashlib
from typing import Any

from ..model.failure import WRONG_RESULT

Constants = dict[str, Any]

MODULE_MARKER = (
    "# ======== reprogen harness: nothing below depends on the module ========"
)
CONSTANTS = {"ANALYSIS", "NUMPY_KERNEL", "REFERENCE", "NODE", "PASS"}
"""Those that format 3 spells in another way."""
TEXT = """
One TVM kernel, with all that it takes to build, check and time it. Made by reprogen.
It reproduces a failure, and says whether that is still the same: see EXPECTED_FAILURE.
For a failure to compile, --build-only is enough and no GPU is needed.
uv run THIS_FILE                  on the GPU here, installing what is needed
python THIS_FILE --target llvm    on the CPU; --help lists the other options
python THIS_FILE --target native  on the CPU; --help lists the other options
Exit code: 0 passed, 1 the kernel failed, 2 bad usage, 125 can't be tested here.
One node of a model, which TVM gets wrong. Made by reprogen.
A Relax module that gives the wrong result. Made by reprogen.
A Relax module, and the pass that changes its result. Made by reprogen.
A Relax module, and the pass that fails on it. Made by reprogen.
Run it with `uv run`, or with a Python that has TVM and NumPy. It needs no GPU.
With --in-process there is no child process, for pdb and gdb.
Exit code: 0 once the fault is gone, 125 if it can't be tested with this TVM.
Exit code: 1 while the fault is there, 0 once it is gone, 125 if it can't be tested here.
# Each distinct call. An argument is a pickle of (shape, dtype) or (None, dtype, value).
# The same kernel in NumPy, with wider floats: what its outputs are checked against.
# Worked out from the kernel: valid inputs, tolerances, and what a run costs.
# How it failed under that TVM. The same failure has these phrases.
# An element may differ by RTOL * (|expected| + a typical size), and SPARE by more.
# fmt: off
# fmt: on
# fmt: skip
"""
"""The lines of their docstrings and comments, by which a user's own are told apart."""


def in_format_3(constants: Constants) -> Constants:
    """Under today's names. Code that they hold as text stays so: the reader takes both."""
    if "MODULE" not in constants:
        analysis = constants["ANALYSIS"]
        roles = [case["fill"] for case in analysis["cases"]]
        return constants | {"ROLES": roles, "KERNEL_CHECKSUM": analysis.get("checksum")}
    failure = constants["EXPECTED_FAILURE"] | {"stage": None}
    if WRONG_RESULT in failure["phrases"]:
        failure |= {"stage": "check", "phrases": []}
    elif "EXPECTED" not in constants:
        failure["stage"] = "build"
    return constants | {
        "PASS_TARGET": constants.get("TARGET"),
        "TARGET": "llvm",
        "EXPECTED_FAILURE": failure,
    }


def is_of_format_1(text: str) -> bool:
    return "\nFORMAT = 1\n" in text


def fits_seal_of_format_1(body: str, without_licence: str, digest: str) -> bool:
    """Its digest is of the bytes, which black had formatted."""

    def fits(text: str) -> bool:
        return hashlib.sha256(text.encode()).hexdigest()[:16] == digest.strip()

    bare = without_licence.rstrip() + "\n"  # a formatter adds a line here
    if fits(body) or fits(f"{bare}\n"):
        return True
    if not is_of_format_1(bare):
        return False
    import black

    try:
        return fits(black.format_str(bare, mode=black.Mode()) + "\n")
    except ValueError:  # it is no Python
        return False
