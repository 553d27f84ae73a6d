"""How often `verify` and `capture` name the right cause, and what they cost.

python -m benchmarks.findings [onnx] [minilm] [resnet]
"""

from __future__ import annotations

import ctypes
import json
import signal
import subprocess
import sys
import time
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reprogen.engine import Pool
from reprogen.engine.dispatch import cores
from reprogen.engine.pool import WorkerDiedError
from reprogen.engine.worker import silence
from reprogen.faults.verify.program import Program
from reprogen.faults.verify.verifying import verify_program
from reprogen.model.finding import FindingOptions, Verification
from reprogen.system.errors import ReprogenError
from reprogen.system.threads import threads

from .common import REPROGEN, scratch

PARTS = ["onnx", "minilm", "resnet"]
PROGRAM = str(Path(__file__).with_name("real_model.py"))
REPEATS = 2


def operator_tests(folder: Path) -> list[Program]:
    """ONNX's tests of one operator, on tensors of NumPy's own types."""
    import onnx
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [
            each for each in collect_testcases(None) if "expanded" not in each.name
        ]
    programs = []
    for case in cases:
        inputs, outputs = case.data_sets[0]
        if all(map(_is_plain, [*inputs, *outputs])):
            onnx.save(case.model, path := folder / f"{case.name}.onnx")
            names = [each.name for each in case.model.graph.input]
            given = dict(zip(names, map(np.asarray, inputs), strict=False))
            wanted = {str(n): np.asarray(each) for n, each in enumerate(outputs)}
            programs.append(Program(str(path), inputs=given, expected=wanted))
    return programs


def _is_plain(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic)
    return is_array and value.dtype.kind in "biuf" and "float8" not in value.dtype.name


def truth_of(program: Program) -> str:
    """By ONNX's stored outputs, with nothing of reprogen's. It raises if TVM can't run it."""
    import onnx
    import tvm
    from tvm.relax.frontend.onnx import from_onnx

    silence()
    signal.alarm(30)
    # M_PERTURB: unwritten memory is never right by luck.
    ctypes.CDLL(None).mallopt(-6, 0x81)
    try:
        module = from_onnx(onnx.load(program.model))
    except Exception:
        return "refused"
    built = tvm.compile(tvm.relax.transform.DecomposeOpsForInference()(module), "llvm")
    main = tvm.relax.VirtualMachine(built, tvm.cpu())["main"]
    result = main(*map(tvm.runtime.tensor, program.inputs.values()))
    got = [each.numpy() for each in ([result] if hasattr(result, "numpy") else result)]
    wanted = list(program.expected.values())
    is_right = len(got) == len(wanted) and all(
        a.shape == b.shape and np.allclose(a * 1.0, b * 1.0, 1e-2, 1e-3, equal_nan=True)
        for a, b in zip(got, wanted, strict=True)
    )
    return "right" if is_right else "wrong"


def judge(program: Program, pool: Pool) -> tuple[str, Verification | str]:
    """What is true of the test, and what `verify` says without the stored outputs."""
    try:
        truth = pool.call(truth_of, program)
    except WorkerDiedError:
        truth = "unrunnable"
    options = FindingOptions(Path(program.model).with_suffix(""), reduce_time=0)
    try:
        outcome = verify_program(replace(program, expected={}), pool, options)
    except ReprogenError as error:
        return truth, str(error)
    return truth, outcome.verification


def onnx_tests(programs: list[Program]) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    with Pool() as pool, threads(cores()) as executor:
        verdicts = executor.map(lambda program: judge(program, pool), programs)
        for program, (truth, found) in zip(programs, verdicts, strict=True):
            counts[truth, said := _in_a_word(found, truth, program)] += 1
            if said != ("passed" if truth == "right" else "confirmed"):
                name = Path(program.model).stem
                print(f"  {name} is {truth}; {said}: {found}", flush=True)
    for truth in ("right", "wrong", "refused", "unrunnable"):
        own = {said: count for (kind, said), count in counts.items() if kind == truth}
        print(f"onnx: {sum(own.values())} {truth}: {own}")


def _in_a_word(found: Verification | str, truth: str, program: Program) -> str:
    import onnx

    if isinstance(found, str):
        return "unverifiable"
    if not found.findings:
        return "passed" if found.passed else "unexplained"
    first = found.findings[0]
    operators = {node.op_type for node in onnx.load(program.model).graph.node}
    if truth == "refused" and (first.kind != "import" or first.name not in operators):
        return "another name"
    if not first.confirmed:
        return "unconfirmed"
    if not first.report or "```python" not in first.report.read_text():
        return "confirmed, with no minimal program"
    return "confirmed, with a private file" if first.private else "confirmed"


def real_model(name: str, folder: Path) -> None:
    """Each run of `capture` comes right after a plain run of the program with no fault."""
    program, report = [sys.executable, PROGRAM, name], folder / "findings.json"
    subprocess.run(program, capture_output=True, check=True)  # it fetches the weights
    for fault, flags in [
        ("none", []),
        ("none", ["--check"]),
        ("pass", []),
        ("schedule", []),
    ]:
        capture = [*REPROGEN, "capture", *flags, "--json", str(report)]
        capture += ["-o", str(folder / f"{name}-{fault}"), "--", *program, fault]
        pairs = [(_seconds(program), _seconds(capture)) for _ in range(REPEATS)]
        plain, captured = (min(each) for each in zip(*pairs, strict=True))
        findings = json.loads(report.read_text())["findings"]
        found = [(each["kind"], each["name"], each["confirmed"]) for each in findings]
        print(
            f"{name}, fault {fault} {' '.join(flags)}: {captured / plain:.2f}x "
            f"({captured:.1f} s against {plain:.1f} s); {found or 'no finding'}",
            flush=True,
        )


def _seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, capture_output=True)
    return time.perf_counter() - start


def main(parts: list[str]) -> None:
    with scratch() as folder:
        for part in parts:
            if part == "onnx":
                onnx_tests(operator_tests(folder))
            else:
                real_model(part, folder)


if __name__ == "__main__":
    main(sys.argv[1:] or PARTS)
