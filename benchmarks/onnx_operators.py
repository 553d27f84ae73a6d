"""Scripts for the kernels of ONNX's own operator tests."""

from __future__ import annotations

import multiprocessing
import os
import signal
import warnings
from pathlib import Path

import reprogen

_PATIENCE = 60  # seconds


def operator_scripts(folder: Path) -> list[Path]:
    """Of each test that TVM imports. It can crash on a model, so each gets a process."""
    import onnx
    from onnx.backend.test.case.node import collect_testcases

    folder.mkdir()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [
            case for case in collect_testcases(None) if "expanded" not in case.name
        ]
    first = next(case for case in cases if case.name == "test_abs")
    onnx.save(first.model, model := folder / f"{first.name}.onnx")
    reprogen.generate(model, folder / first.name)  # so that no fork imports anything
    running: list[multiprocessing.process.BaseProcess] = []
    for case in cases:
        onnx.save(case.model, model := folder / f"{case.name}.onnx")
        context = multiprocessing.get_context("fork")
        running.append(context.Process(target=_generate, args=(model,)))
        running[-1].start()
        if len(running) >= (os.cpu_count() or 1):
            running.pop(0).join()
    for process in running:
        process.join()
    return sorted(folder.glob("*/*.py"))


def _generate(model: Path) -> None:
    os.dup2(os.open(model.with_suffix(".log"), os.O_WRONLY | os.O_CREAT, 0o644), 2)
    signal.alarm(_PATIENCE)
    reprogen.generate(model, model.with_suffix(""))
