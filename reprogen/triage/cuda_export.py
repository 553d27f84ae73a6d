"""`export --format cuda`: one file that needs nvcc alone."""

from __future__ import annotations

import ast
import json
import math
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ReprogenError
from ..extract.launches import BuildLog
from ..harness.inputs import is_float, unwritten
from ..harness.machine import choose_compiler, choose_target, load_tvm
from ..harness.spec import Record, Sample, UntestableError, plan_samples, spell
from ..harness.supervisor import error_text, new_result
from ..harness.supplied import NumpyReference
from ..harness.verdict import WIDEST_USEFUL_RTOL, allowance, typical_size
from ..kernel.flow import bind_sizes
from ..kernel.syntax import entry_of, read_function
from ..model import Reproducer
from ..script.read import constants
from ..suite.job import SuiteTrial, trial_options
from ..suite.pool import WorkerDiedError
from .launcher import UnsupportedError, c_expression, c_type, launcher_body
from .probe import Prober

CHECKED_ELEMENTS = 256
_CPU_SECONDS = 10
_SECOND_OPINION_WORK = 2e8


def export_cuda(
    reproducer: Reproducer, path: Path, probe: Prober
) -> tuple[str, list[str]]:
    """The file's text, and what there is to say of it."""
    script = constants(probe.renderer.render(reproducer))
    if reason := next(
        (c["no_inputs"] for c in reproducer.analysis["cases"] if "no_inputs" in c), None
    ) or (reproducer.inputs and "it has stored inputs"):
        raise ReprogenError(
            f"{path}: a .cu file makes its own inputs, and here it can't: {reason}. Use the script."
        )
    try:
        values = probe.pool.call(_prepare, reproducer, script, str(path))
    except WorkerDiedError as error:
        raise ReprogenError(
            f"{path}: TVM crashed ({str(error).splitlines()[-1]}). Run the script for the stage."
        ) from None
    notes = [
        f"{run['label']}: not checked, {run['unchecked']}"
        for run in values["runs"]
        if run["unchecked"]
    ]
    text = probe.renderer.render_plain(
        "export.cu.j2", label=json.dumps(reproducer.pair.label), **values
    )
    return text, [
        *notes,
        f"build it with: nvcc -arch={values['arch']} --use_fast_math FILE.cu",
    ]


def _prepare(reproducer: Reproducer, script: Record, path: str) -> Record:
    """In a worker: build the kernel, and compute what it should give."""
    options = trial_options(build_only=True)
    trial = SuiteTrial(
        script | {"NumpyReference": NumpyReference},
        options,
        new_result(script, reproducer.schedule),
        lambda _: None,
    )
    load_tvm(tempfile.mkdtemp())
    trial.environment.update(choose_compiler())
    target = choose_target(reproducer.target, None, None)[0]
    if target.kind.name != "cuda":
        raise ReprogenError(
            f"{path}: its target is not CUDA. Add --target with a CUDA tag."
        )
    try:
        trial.compile(target)
    except (
        Exception
    ) as error:  # source that doesn't compile is just what NVIDIA would want
        if "cuda_source" not in trial.build:
            cause = (
                str(error) if isinstance(error, UntestableError) else error_text(error)
            )
            raise ReprogenError(
                f"{path}: no CUDA source, as stage {trial.result['stage']} fails: {cause.splitlines()[0]}. Use --format minimal."
            ) from None
    try:
        return _describe(reproducer, script, trial, trial.log) | {
            "arch": str(target.attrs["arch"])
        }
    except UnsupportedError as error:
        raise ReprogenError(
            f"{path}: a .cu file can't express {error}. Use the script, or --show-cuda."
        ) from None


def _describe(
    reproducer: Reproducer, script: Record, trial: SuiteTrial, log: BuildLog
) -> Record:
    host = read_function(entry_of(ast.parse(log.host)))
    scalars = {
        p.name: "double" if "float" in p.dtype else "long long"
        for p in host.params
        if p.shape is None
    }
    scalars |= dict.fromkeys(host.sizes, "long long")
    runs: list[Record] = []
    for sample in plan_samples(script, {}):
        bound = bind_sizes(host, reproducer.pair.cases[sample.case])
        scope = {"min": min, "max": max} | sample.variables
        # A size that no shape binds is an offset.
        numbers = [
            eval(ast.unparse(bound[name]), dict(scope)) if name in bound else 0
            for name in scalars
        ]
        cost = trial.cpu_seconds(sample, False)
        first = not any(run["case"] == sample.case for run in runs)
        unchecked = trial.reference.missing or (
            cost > _CPU_SECONDS and not first and "too large for the CPU reference"
        )
        rounds = [
            _round(sample, trial, seed, not unchecked)
            for seed in ((1,) if unchecked else (0, 1))
        ]
        if not unchecked and not any(each["conclusive"] for each in rounds):
            unchecked = "the reference can't tell a right result from a wrong one"
        runs.append(
            {
                "case": sample.case,
                "label": spell(sample.variables) or f"call {sample.case + 1}",
                "scalars": [
                    (
                        c_expression(ast.Constant(number))
                        if math.isfinite(number)
                        else f'atof("{number}")'
                    )
                    for number in numbers
                ],
                "rounds": rounds,
                "unchecked": unchecked,
            }
        )
    tensors = [p.name for p in host.params if p.shape is not None]
    parameters = [f"void* v_{name}" for name in tensors] + [
        f"{kind} v_{name}" for name, kind in scalars.items()
    ]
    return {
        "source": trial.build["cuda_source"].strip(),
        "parameters": parameters,
        "body": launcher_body(host, log),
        "runs": runs,
    }


def _round(sample: Sample, trial: SuiteTrial, seed: int, check: bool) -> Record:
    """Seed 0 has exact arithmetic, as in the script."""
    tensors = [
        (index, arg)
        for index, arg in enumerate(sample.args)
        if arg["shape"] is not None
    ]
    fills = {
        index: _fill(sample, arg, seed * 64 + index, not seed) for index, arg in tensors
    }
    checks, conclusive = [], False
    if check:
        values = [
            _values(arg, fills[i]) if i in fills else arg["value"]
            for i, arg in enumerate(sample.args)
        ]
        expected = trial.reference.expected(sample, values)
        for place, (_, arg) in enumerate(tensors):
            if (want := expected.get(arg["name"])) is None:
                continue
            rtol, scale = sample.fact("rtol" if seed else "exact_rtol") * is_float(
                arg["dtype"]
            ), typical_size(want)
            if sample.fact("work") < _SECOND_OPINION_WORK:
                scale, rtol = allowance(
                    sample, values, arg["name"], want, trial.reference, rtol
                )
            with np.errstate(over="ignore"):
                overflowed = np.isinf(want.astype(arg["dtype"]).astype("float64"))
            spread = np.unique(
                np.linspace(0, want.size - 1, CHECKED_ELEMENTS).astype(int)
            )
            spots = [
                int(s)
                for s in spread
                if np.isfinite(float(want.flat[s])) and not overflowed.flat[s]
            ]
            if not is_float(arg["dtype"]) and arg["dtype"] != "bool":
                spots = [
                    s
                    for s in spots
                    if want.flat[s] != unwritten((), arg["dtype"], False)
                ]
            if rtol <= WIDEST_USEFUL_RTOL and spots and scale:
                conclusive = True
                finite = bool(
                    np.isfinite(want.astype("float64")).all() and not overflowed.any()
                )
                spare = max(1, len(spots) // 50) if sample.facts.get("steps") else 0
                expected_values = [
                    (spot, repr(float(want.flat[spot]))) for spot in spots
                ]
                checks.append(
                    {
                        "tensor": place,
                        "rtol": rtol,
                        "scale": scale,
                        "finite": finite,
                        "spare": spare,
                        "values": expected_values,
                    }
                )
    return {"fills": list(fills.values()), "checks": checks, "conclusive": conclusive}


def _fill(sample: Sample, arg: Record, seed: int, exact: bool) -> Record:
    """Element i is low + step * (hash(i) % levels), or `filler` for all but a share of them."""
    low, high = arg["range"] or (0, 0)
    fill: Record = {
        "name": arg["name"],
        "type": c_type(arg["dtype"]),
        "count": math.prod(arg["shape"]),
        "seed": seed,
    }
    fill |= {
        "low": low,
        "step": 1,
        "levels": min(high - low + 1, 2**32),
        "kept": 256,
        "filler": 0,
        "kind": "random",
    }
    if arg["role"] in ("out", "distinct"):
        fill["kind"] = arg["role"]
    elif is_float(arg["dtype"]):
        levels = 2 if exact else 65
        fill |= {"step": (high - low) / (levels - 1), "levels": levels}
        name, filler, kept = sample.facts.get("sparse", (None, 0, 0))
        if exact and name == arg["name"]:
            fill |= {
                "kept": max(1, min(170, 256 * kept // sample.fact("terms"))),
                "filler": filler,
            }
    return fill


def _values(arg: Record, fill: Record) -> Any:
    """The same numbers as `Tensor::fill` in the template."""
    if fill["kind"] == "out":
        return unwritten(arg["shape"], arg["dtype"], False)
    index = np.arange(fill["count"], dtype="uint32")
    if fill["kind"] == "distinct":
        return (
            (fill["low"] + index[::-1].astype("int64"))
            .astype(arg["dtype"])
            .reshape(arg["shape"])
        )

    def scramble(bits: Any) -> Any:
        bits = (bits ^ (bits >> 16)) * np.uint32(0x45D9F3B)
        bits = (bits ^ (bits >> 16)) * np.uint32(0x45D9F3B)
        return bits ^ (bits >> 16)

    bits = scramble(index + np.uint32(fill["seed"] * 0x9E3779B9 % 2**32))
    level = bits if fill["levels"] == 2**32 else bits % np.uint32(fill["levels"])
    values = fill["low"] + fill["step"] * level.astype(
        "float32" if is_float(arg["dtype"]) else "int64"
    )
    if fill["kept"] < 256:
        values[scramble(bits) % 256 >= fill["kept"]] = fill["filler"]
    return values.astype(arg["dtype"]).reshape(arg["shape"])
