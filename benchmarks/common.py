"""What the benchmarks share."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import reprogen
from reprogen.engine import Pool
from reprogen.model.result import Result
from reprogen.model.result_json import result_from_json

REPROGEN = [sys.executable, "-m", "reprogen"]


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
        yield Path(folder)


def benchmark_pool(intrinsics: bool = False) -> Pool:
    """Workers that can import the benchmarks, as well as reprogen."""
    # The emulator gets into them by this variable too.
    folders = [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    return Pool(intrinsics=intrinsics)


def generate(source: Path, folder: Path, **options: Any) -> list[Path]:
    shapes = {"x": [1, 3, 640, 640]} if source.suffix == ".onnx" else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return reprogen.generate(
            source, folder / source.stem, input_shapes=shapes, **options
        )


def standin(folder: Path) -> dict[str, str]:
    """The environment in which CUDA runs on the tests' stand-in driver."""
    (folder / "standin").mkdir()
    return dict(
        os.environ | importlib.import_module("tests.standin").build(folder / "standin")
    )


def toolkit(folder: Path) -> str:
    """A CUDA_PATH in which a plain TVM program finds its headers."""
    return str(importlib.import_module("tests.standin").toolkit(folder))


def as_json(*arguments: object, env: dict[str, str] | None = None) -> Any:
    command = [*REPROGEN, *map(str, arguments), "--json", "-"]
    return json.loads(subprocess.run(command, capture_output=True, env=env).stdout)


def seconds(*command: object, **options: Any) -> float:
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    if done.returncode not in (0, 1) or b"Traceback" in done.stderr:
        raise RuntimeError(f"{command} failed: {done.stderr.decode()[-2000:]}")
    return time.perf_counter() - start


def median_turn(
    ours: Callable[[], float], floor: Callable[[], float], turns: int
) -> tuple[float, float]:
    """Both times of the turn with the median ratio. A shared core's speed drifts between turns."""
    times = [(ours(), floor()) for _ in range(turns)]
    times.sort(key=lambda turn: turn[0] / turn[1])
    return times[turns // 2]


def results_of(*arguments: object, env: dict[str, str] | None = None) -> list[Result]:
    """Of `reprogen run`."""
    suite = as_json("run", *arguments, env=env)
    return [result_from_json(each) for each in suite["results"]]
