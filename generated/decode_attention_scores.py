# /// script
# requires-python = ">=3.10,<3.15"
# dependencies = [
#     "apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.14.post1", "numpy",
#     "cuda-bindings==13.*; sys_platform == 'linux'",
#     "cuda-toolkit[cccl,crt,cudart,nvrtc]==13.*; sys_platform == 'linux'",
# ]
# ///

# SPDX-License-Identifier: Apache-2.0
"""One TVM kernel, with all that it takes to build, check and time it. Made by reprogen.

    uv run THIS_FILE                  on the GPU here, installing what is needed
    python THIS_FILE --target native  on the CPU; --help lists the other options

The functions below KERNEL say all that is done to it. job() calls them in order.
Exit code: 0 passed, 1 the kernel failed, 2 bad usage, 125 can't be tested here.
"""

from __future__ import annotations

FORMAT = 3
MODEL_NAME = "llama7b_layer"
RELAX_FUNC_NAME = "decode"
PRIM_FUNC_NAME = "attention_scores"
FUNC_HASH = "8f769c2ccb1579e9"
# How often the Relax function calls the kernel.
WEIGHT = 1
TARGET = "nvidia/geforce-rtx-3070"
SCHEDULE = "dlight"
# The dynamic sizes, what the model declares of them, and the values to run at.
DYM_VAR_DICT = {"n": "int64"}
BOUNDS = []
SAMPLES = [{"n": 1}, {"n": 131}, {"n": 512}, {"n": 2048}]

# Each distinct call. An argument is a pickle of (shape, dtype) or (None, dtype, value).
INPUT_ARGS = [
    {
        "calls": 1,
        "outputs": [2],
        "args": [
            b"((I32\nI1\nI128\ntVfloat16\nt.",  # float16[32, 1, 128]
            b"((I32\nVn\nI128\ntVfloat16\nt.",  # float16[32, n, 128]
            b"((I32\nI1\nVn\ntVfloat16\nt.",  # float16[32, 1, n]
        ],
    },
]

KERNEL = r"""
@T.prim_func(private=True, s_tir=True)
def attention_scores(gv3: T.Buffer((T.int64(32), T.int64(1), T.int64(128)), "float16"), var_k_cache: T.handle, var_scores: T.handle):
    T.func_attr({"tirx.noalias": True})
    n = T.int64()
    k_cache = T.match_buffer(var_k_cache, (T.int64(32), n, T.int64(128)), "float16")
    scores = T.match_buffer(var_scores, (T.int64(32), T.int64(1), n), "float16")
    # with T.sblock("root"):
    dots = T.sblock_alloc_buffer((T.int64(32), T.int64(1), n), "float16")
    for h, i, j, k in T.grid(T.int64(32), T.int64(1), n, T.int64(128)):
        with T.sblock("dots"):
            v_h, v_i, v_j, v_k = T.axis.remap("SSSR", [h, i, j, k])
            T.reads(gv3[v_h, v_i, v_k], k_cache[v_h, v_j, v_k])
            T.writes(dots[v_h, v_i, v_j])
            with T.init():
                dots[v_h, v_i, v_j] = T.float16(0.0)
            dots[v_h, v_i, v_j] = dots[v_h, v_i, v_j] + gv3[v_h, v_i, v_k] * k_cache[v_h, v_j, v_k]
    for h, i, j in T.grid(T.int64(32), T.int64(1), n):
        with T.sblock("scores"):
            v_h, v_i, v_j = T.axis.remap("SSS", [h, i, j])
            T.reads(dots[v_h, v_i, v_j])
            T.writes(scores[v_h, v_i, v_j])
            scores[v_h, v_i, v_j] = dots[v_h, v_i, v_j] * T.float16(0.088388347648318447)
"""

# What follows was worked out from KERNEL, which then had this checksum.
KERNEL_CHECKSUM = 2789316849
ROLES = [{"gv3": "in", "k_cache": "in", "scores": "out"}]

# Checked, and not timed: sizes below a tile, with a remainder, and of whole tiles.
EXTRA_SAMPLES = [
    {"n": 3},
    {"n": 63},
    {"n": 65},
    {"n": 6},
    {"n": 12},
    {"n": 24},
    {"n": 48},
]


def reference(gv3, k_cache, scores):
    """The same kernel in NumPy. Like the kernel, it writes to the output arguments."""
    dots = np.float32(np.einsum("hk,hjk->hj", gv3[:, 0], k_cache, optimize=True))
    scores[:, 0] = dots * np.float16(0.0884)


def rounds(trial, sample):
    """Each set of inputs, as Round(name, rtol, draws). The first two must stay first.

    An element may be off by rtol * (|expected| + the upper quartile of all |expected|).
    """
    usual = {"gv3": uniform(-1, 1), "k_cache": uniform(-1, 1)}
    rtol = 0.0245  # most of it because the kernel sums in float16
    # Powers of two, and most of a sum's terms negligible, so that a lost term shows.
    # check() then sets both ends of k_cache's axis 2 to 1, as those get lost most.
    draws = {"gv3": choice([-1, 1]), "k_cache": choice([-1, 1, 0])}
    yield Round("exact", 0.00244, draws)
    # Ordinary values, in ranges that keep the kernel defined. These are timed too.
    yield Round("random", rtol, usual)
    # As large as overflows nothing, for an unstable formula or too narrow a type.
    yield Round("wide", rtol, dict.fromkeys(usual, uniform(-32, 32)))
    # Below the least normal number, for values that are flushed to zero.
    yield Round("subnormal", rtol, usual | {"k_cache": uniform(-6e-05, 6e-05)})
    # NaN, infinity and x / 0. TIR leaves much of that undefined.
    if trial.options.special_values:
        draws = dict.fromkeys(
            usual,
            choice([-1, 1, 0, np.nan, np.inf, -np.inf], weights=[256, 256, 1, 1, 1, 1]),
        )
        yield Round("special", rtol, draws)


def parse(kernel):
    func = tvm.script.from_source(*respelled(kernel))
    return tvm.IRModule({"main": func.with_attr("global_symbol", "main")})


def schedule(trial, mod, target):
    """To try your own, return sch.mod of a tvm.s_tir.Schedule(mod) here instead."""
    return built_in_schedule(trial, mod, target)


def built_in_schedule(trial, mod, target):
    """The one that SCHEDULE or --schedule names. --help lists them."""
    from tvm.s_tir import dlight as dl

    if trial.schedule == "none" or "gpu" not in target.keys:
        return mod
    if trial.schedule == "default-gpu":
        return tvm.s_tir.transform.DefaultGPUSchedule()(mod)
    rules = [
        dl.gpu.Matmul(),
        dl.gpu.GEMV(),
        dl.gpu.Reduction(),
        dl.gpu.GeneralReduction(),
        dl.gpu.Fallback(),
    ]
    if trial.schedule != "dlight":
        rules = [dlight_rule(trial.schedule)()]
    return dl.ApplyDefaultSchedule(*[WatchedRule(trial, rule) for rule in rules])(mod)


def build(trial, kernel, schedule, target):
    trial.step("parse", "parsing the kernel")
    mod = parse(kernel)
    with target, tvm.transform.PassContext(instruments=watch_passes(trial)):
        start_schedule(trial, mod)
        mod = schedule(trial, mod, target)
        note_schedule(trial, mod)
        require_threads(trial)
        with watch_compiler(trial):
            lib = tvm.tirx.build(mod, target)
            require_device_code(trial, lib)
    return lib


def expected(trial, inputs):
    """The arguments after reference() has run on them, with floats as float32."""
    if trial.is_edited:  # so reference() may say something else than KERNEL does
        trial.start_reference("tvm")
        return run_unscheduled(parse, KERNEL, inputs.values, "float32")
    trial.start_reference("numpy")
    values = widened(inputs.values, "float32")
    reference(*values.values())
    return values


def check(trial, lib, device, sample):
    """Runs each round in guarded memory, and compares the outputs."""
    verdict = Verdict(trial, sample)
    for inputs in draw_rounds(trial, sample, rounds(trial, sample)):
        if inputs.round.name == "exact":
            inputs.values["k_cache"][:, :, [0, -1]] = 1
        with device.guarded(inputs) as tensors:
            lib["main"](*tensors.values())
            device.handle.sync()
            got = {name: tensors[name].numpy() for name in sample.outputs}
            if not trial.no_reference:
                want = expected(trial, inputs)
                for name in sample.outputs:
                    verdict.add(device.compare(inputs, name, got[name], want[name]))
    verdict.record()


def measure(trial, lib, device, sample):
    """On the inputs of the random round, until the median is steady."""
    _, random, *_ = rounds(trial, sample)
    evaluator = functools.partial(lib.time_evaluator, "main", device.handle)
    device.time(evaluator, draw(sample, random, trial.options.seed, number=1))


def sample_at(case, sizes):
    """One call of INPUT_ARGS, and what it costs."""
    n = sizes["n"]
    arguments = list(unpickled(INPUT_ARGS[case], ROLES[case], sizes))
    sample = Sample(case, sizes, arguments, INPUT_ARGS[case]["calls"])
    sample.flops, sample.bytes = n * 8224, 8192 + n * 8256
    sample.run_seconds = n * 4128 * 2e-08
    sample.check_seconds = 1e-05 + 4e-06 * n + (8192 + n * 8256) * 5e-09
    return sample


def limits(sizes):
    """What --var has to keep: BOUNDS, and all that keeps each index in its buffer."""
    n = sizes["n"]
    return {"n > 0": n > 0}


def substitute(sample):
    """If a sample is over --cpu-budget: cheaper sizes that take its path in KERNEL."""
    if sample.sizes in [{"n": 131}, {"n": 512}, {"n": 2048}]:
        return {"n": 3}
    return sample.sizes


def job(trial):
    """The harness calls this in a child process, so that a crash is a result too."""
    trial.introduce(MODEL_NAME, RELAX_FUNC_NAME, PRIM_FUNC_NAME, FUNC_HASH, TARGET)
    trial.notice_edit(KERNEL, KERNEL_CHECKSUM)
    take_options(trial, SCHEDULE, DYM_VAR_DICT)
    timed, extra = SAMPLES, EXTRA_SAMPLES
    if chosen := dict(trial.options.variables):
        timed, extra = list(choose_sizes(chosen, SAMPLES, limits)), []
    samples = each_sample(sample_at, len(INPUT_ARGS), timed, extra)
    load_tvm(trial)
    device = find_device(trial, TARGET)
    lib = build(trial, KERNEL, schedule, device.target)
    if trial.options.build_only:
        return
    device.require()
    for sample in within_budget(trial, device, samples, sample_at, substitute):
        with recording(trial, sample):
            if not sample.why_unchecked:
                check(trial, lib, device, sample)
            if sample.is_timed:
                measure(trial, lib, device, sample)


def control(trial):
    """After a failure. If a trivial kernel fails too, TVM or the machine is to blame."""
    load_tvm(trial)
    device = find_device(trial, TARGET)
    lib = build(trial, TRIVIAL_KERNEL, built_in_schedule, device.target)
    run_trivial_kernel(trial, lib, device)


# ======== Helpers that this job needs ========
# ---- Dynamic sizes: --var, and what a CPU has time to check
# Whatever --cpu-budget is: less would leave a path of an ordinary kernel unchecked.
SECONDS_FOR_A_PATH = 60


def choose_sizes(chosen: Record, samples: Any, limits: Any) -> Iterator[Sizes]:
    """Each combination of the chosen sizes, completed from the first sample that fits."""
    for values in itertools.product(*chosen.values()):
        fixed = dict(zip(chosen, values, strict=True))
        fitting = [each for each in samples or [{}] if not broken(limits, each | fixed)]
        if not fitting:
            needs = " and ".join(broken(limits, [*samples, {}][0] | fixed))
            cause = f"{format_sizes(fixed)} is outside this kernel's limits ({needs})"
            raise UsageError(f"{cause}: choose other values with --var")
        yield fitting[0] | fixed


def broken(limits: Any, sizes: Sizes) -> list[str]:
    try:
        return [limit for limit, is_kept in limits(sizes).items() if not is_kept]
    except ZeroDivisionError:
        return ["no division by zero"]


def each_sample(sample_at: Any, cases: int, timed: Any, extra: Any) -> list[Sample]:
    if not timed:
        raise UntestableError("SAMPLES is empty.")
    samples: dict[tuple[int, str], Sample] = {}  # a case may not use every variable
    for case, sizes in itertools.product(range(cases), [*timed, *extra]):
        sample = sample_at(case, sizes)
        sample.is_extra = sizes not in timed
        samples.setdefault((case, sample.where), sample)
    return list(samples.values())


def round_seconds(trial: Trial, sample: Sample) -> float:
    """At fixed rates, so that all machines pick the same samples."""
    if not trial.on_cpu:
        return sample.check_seconds
    speed = 5 if trial.options.target == "native" else 1
    return sample.check_seconds + sample.run_seconds / speed


def keep_to_budget(trial: Trial, samples: list[Sample]) -> list[Sample]:
    """Marks those that cost too much to check, and gives them. The cheapest never does."""
    budget, costly = trial.options.cpu_budget, []
    for sample in samples:
        seconds = round_seconds(trial, sample)
        peers = [each for each in samples if each.case == sample.case]
        sample.is_cheapest = all(seconds <= round_seconds(trial, p) for p in peers)
        sample.is_thorough = sample.is_cheapest or seconds <= budget / 400
        # Timing takes a CPU about four more runs, and an extra sample has to be quick.
        seconds *= trial.options.rounds + (5 if trial.on_cpu or sample.is_extra else 1)
        if seconds > budget and not sample.is_cheapest and not sample.why_unchecked:
            sample.why_unchecked = (
                f"about {seconds:.0f} s of CPU time is over --cpu-budget"
            )
            sample.is_timed = not trial.on_cpu
            costly.append(sample)
    return costly


def within_budget(
    trial: Trial, device: Any, samples: list[Sample], sample_at: Any, substitute: Any
) -> Iterator[Sample]:
    """A sample that is too costly has another, which takes its path, checked for it."""
    costly, unchecked = keep_to_budget(trial, samples), []
    if trial.options.no_check or trial.no_reference:
        costly = []
    for sample in sorted(costly, key=lambda each: round_seconds(trial, each)):
        peers = [each for each in samples if each.case == sample.case]
        sizes = sample.sizes  # a schedule or an edit may have added paths of its own
        if hasattr(device, "substitute"):  # one of reprogen's, which reads those
            sizes = device.substitute(sample, peers)
        elif trial.is_as_written and not trial.is_edited:
            sizes = substitute(sample)
        other = next((each for each in peers if each.sizes == sizes), None)
        if other and not other.why_unchecked:
            continue
        seconds = round_seconds(trial, sample_at(sample.case, sizes))
        if seconds > max(trial.options.cpu_budget, SECONDS_FOR_A_PATH):
            unchecked.append(sample)
        elif other:
            other.why_unchecked = None
        else:
            other = sample_at(sample.case, sizes)
            other.is_extra, other.is_cheapest, other.is_thorough = True, False, False
            samples = [*samples, other]
    yield from samples
    if left := [format_sizes(each.sizes) for each in unchecked if not each.is_extra]:
        cause = "No cheap size is known to take the same path through the kernel"
        raise UntestableError(
            f"Not checked: {'; '.join(left)}. {cause}: raise --cpu-budget."
        )


# ======== reprogen harness: nothing below depends on the kernel ========
# ruff: noqa: B904, BLE001, E402, PLR0124, RUF059, RUF100
import os
import sys

# A file beside this one, such as another kernel's copy.py, must not hide a library.
while sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

import argparse
import contextlib
import ctypes
import dataclasses
import errno
import functools
import getpass
import inspect
import itertools
import json
import math
import mmap
import multiprocessing
import pickle
import platform
import re
import shlex
import signal
import tempfile
import time
import traceback
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

# ---- One run of the job
Record = dict[str, Any]  # a part of the result, as --json writes it
EDITED = "KERNEL was edited: `reprogen upgrade` fits INPUT_ARGS and the job to it"
FEWER_ROUNDS = "only the exact and random inputs are tried"


class UsageError(Exception):
    """The command line is wrong, or an edit to this file is: exit 2."""


class UntestableError(Exception):
    """This machine can't test the kernel, which is not to blame: exit 125."""


class Trial:
    """What was asked for, and the result so far."""

    is_edited = False  # KERNEL is, since the job was written
    is_as_written = False  # the schedule has changed nothing
    on_cpu = False
    tvmscript = ""  # the module, as it was last printed
    reference: str | None = None  # numpy, tvm or supplied
    no_reference: str | None = None  # why there is none
    dumps = 0  # files written by --dump-ir
    send: Any = None  # a function that gives the result to the parent process

    def __init__(self, options: Any) -> None:
        self.options = options
        self.has_own_tolerance = (options.rtol, options.atol) != (None, None)
        self.schedule = ",".join(options.schedules)
        self.doubted: Record = {}  # in a control: the result of the job that failed
        self.instruments: list[Any] = []  # for the PassContext
        self.environment: Record = {}
        self.build: Record = {"schedule": None, "applied": None, "compiled": False}
        self.result: Record = {
            "format": 1,
            "func_hash": None,
            "status": "failed",  # until the job has ended
            "error": None,
            "warnings": [],
            "environment": self.environment,
            "builds": [self.build],
            "measurements": [],
            "extra_samples": [],
        }
        self.step(None, "starting")

    def step(self, stage: str | None, doing: str, **running: str) -> None:
        """Says what comes next, and which rule or pass does it: it may be fatal."""
        self.result.update(stage=stage, running=running or None)
        self.result["while"] = doing
        if self.send:
            self.send(self.result)

    def introduce(
        self, model: str, caller: Any, name: str, digest: str, target: str
    ) -> None:
        self.result.update(model=model, relax_func=caller, prim_func=name)
        self.result["func_hash"] = digest
        self.environment["named_target"] = target

    def notice_edit(self, kernel: str, checksum: int) -> None:
        code = re.sub(r"(?m)(^|\s)#.*|\s", "", kernel)  # without comments and spaces
        if zlib.crc32(code.encode()) != checksum:
            self.is_edited = self.result["edited"] = True
            self.result["warnings"].append(f"{EDITED}. Until then, {FEWER_ROUNDS}")

    def start_reference(self, name: str) -> None:
        self.reference = name
        self.step("check", "computing the reference", kind="reference", name=name)


# ---- The calls of the kernel, and their rows in the result
Sizes = dict[str, int]  # a value for each dynamic variable


class WrongResultError(Exception):
    """An output is not what the reference gives."""


@dataclasses.dataclass
class Argument:
    name: str
    role: str  # in, out, inout or scalar
    dtype: str
    shape: Any  # None for a scalar
    value: Any = None  # of a scalar, or of a tensor that the user supplied


def unpickled(call: Record, roles: Record, sizes: Sizes) -> Iterator[Argument]:
    """The arguments of one call of INPUT_ARGS, with a number for each dynamic size."""
    for (name, role), pickled in zip(roles.items(), call["args"], strict=True):
        shape, dtype, *scalar = pickle.loads(pickled)
        if shape is None:
            yield Argument(name, role, dtype, None, sizes.get(scalar[0], scalar[0]))
        else:
            yield Argument(name, role, dtype, [sizes.get(n, n) for n in shape])


@dataclasses.dataclass(eq=False)
class Sample:
    """One call of the kernel, with a size for each dynamic variable."""

    case: int  # its place in INPUT_ARGS
    sizes: Sizes
    arguments: list[Argument]
    weight: int = 1
    flops: float = 0
    bytes: float = 0
    run_seconds: float = 0  # roughly, on a plain CPU
    check_seconds: float = 0  # roughly, for one round's inputs and reference
    is_extra: bool = False  # whether it is only there to be checked
    is_timed: bool = True
    why_unchecked: str | None = None
    is_cheapest: bool = True  # of its case
    is_thorough: bool = True  # whether it gets more than the exact and random rounds
    row: Record = dataclasses.field(default_factory=dict)
    remarks: list[str] = dataclasses.field(default_factory=list)

    @property
    def outputs(self) -> list[str]:
        return [each.name for each in self.arguments if "out" in each.role]

    @property
    def where(self) -> str:
        return f" at {format_sizes(self.sizes)}" if self.sizes else ""


def format_sizes(sizes: Sizes) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


@contextlib.contextmanager
def recording(trial: Trial, sample: Sample) -> Iterator[None]:
    """Gives the sample its row. A wrong result, or a lack of memory, ends it alone."""
    options, row = trial.options, sample.row
    if options.no_check:
        sample.why_unchecked = sample.why_unchecked or "--no-check"
    if options.check_only or sample.is_extra:
        sample.is_timed = False
    row.update(
        schedule=trial.schedule,
        case=sample.case,
        variables=sample.sizes,
        shapes=[a.value if a.shape is None else a.shape for a in sample.arguments],
        weight=sample.weight or 1,
        check="not checked",
        reason=sample.why_unchecked,
        reference=None,
        ran=False,
        times=[],
    )
    is_apart = sample.is_extra and not options.check_only
    trial.result["extra_samples" if is_apart else "measurements"].append(row)
    try:
        with np.errstate(all="ignore"):  # an overflow is a value like any other
            yield
    except WrongResultError as error:
        row.update(check="mismatched", reason=str(error))
        row.update(reference=trial.reference, ran=True)
    except Exception as error:
        row["reason"] = excuse(trial, error)


# ---- Drawing the inputs of each round
Draw = Callable[[Any, int], Any]  # takes a seeded generator, and gives so many values
MOST_VALUES = 1_000_003  # a larger tensor repeats them; a prime, so that no row does


def uniform(low: float, high: float) -> Draw:
    return lambda rng, count: rng.uniform(low, high, count)


def integers(low: int, high: int, dtype: str) -> Draw:
    return lambda rng, count: rng.integers(low, high, count, dtype, endpoint=True)


def choice(values: Any, weights: Any = 1) -> Draw:
    return lambda rng, count: rng.choice(np.repeat(values, weights), count)


@dataclasses.dataclass
class Round:
    name: str
    rtol: Any  # one for all outputs, or a dict with one for each
    draws: Record  # for each input tensor a Draw, and for a scalar another value

    @property
    def is_further(self) -> bool:
        return self.name not in ("exact", "random")

    def rtol_of(self, output: str) -> Any:
        return self.rtol[output] if isinstance(self.rtol, dict) else self.rtol


@dataclasses.dataclass
class Inputs:
    sample: Sample
    round: Round
    values: Record  # of every argument, in order


def draw_rounds(
    trial: Trial, sample: Sample, rounds: Iterable[Round], repeats: int = 1
) -> Iterator[Inputs]:
    """The exact round, the random one as often as --rounds says, then the others."""
    trial.step(None, f"making inputs{sample.where}")
    exact, random, *further = rounds
    if trial.is_edited or trial.has_own_tolerance:  # they need their own rtol
        further = [each for each in further if each.name == "special"]
    chosen = [exact] + [random] * trial.options.rounds
    if sample.is_thorough:
        chosen += further * repeats
    sample.row["rounds"] = [each.name for each in chosen]
    for number, each in enumerate(chosen):
        yield draw(sample, each, trial.options.seed, number)
        trial.step(None, f"making inputs{sample.where}")


def draw(sample: Sample, round: Round, seed: int, number: int) -> Inputs:
    values = {}
    for index, argument in enumerate(sample.arguments):
        name, shape, dtype = argument.name, argument.shape, argument.dtype
        if argument.role == "out":
            values[name] = np.full(shape, blank(dtype, round), dtype)
        elif shape is None:
            values[name] = round.draws.get(name, argument.value)
        elif argument.value is not None:
            values[name] = argument.value
        else:
            rng = np.random.default_rng([seed, number, index])
            drawn = round.draws[name](rng, min(math.prod(shape), MOST_VALUES))
            values[name] = np.resize(drawn.astype(dtype), shape)
    if unknown := round.draws.keys() - values.keys():
        raise UsageError(f"the round {round.name} draws {unknown}: name an argument")
    return Inputs(sample, round, values)


def blank(dtype: str, round: Round) -> Any:
    """What an output holds beforehand, so that an element that isn't written shows."""
    if "float" in dtype:
        return np.nan
    pattern = np.iinfo(dtype).max // 3 if "int" in dtype else 0
    # An integer may rightly have one of the two values, but not in both rounds.
    return pattern + 1 if round.name == "exact" else pattern


# ---- The device, and what is done on it
class Device:
    def __init__(self, trial: Trial, target: Any, handle: Any) -> None:
        self.trial, self.target = trial, target
        self.handle = handle  # TVM's own device, or None where there is no GPU

    def require(self) -> None:
        self.trial.step(None, "looking for a device")
        if not self.trial.on_cpu:
            require_gpu(self.trial.environment, self.handle)

    @contextlib.contextmanager
    def guarded(self, inputs: Inputs) -> Iterator[Record]:
        """Gives the arguments of one run, and then looks for stray writes."""
        name, where = inputs.round.name, inputs.sample.where
        # Not in the first round, where a wrong value says more than a crash.
        traps = self.trial.on_cpu and os.name == "posix" and name != "exact"
        doing = f"running the kernel{where} on {name} inputs"
        if name == "special":
            doing += UNDEFINED
        if traps:
            doing += ", with a trap past the end of each"
        self.trial.step("run", doing)
        guards = [
            Guarded(argument, inputs.values[argument.name], self.handle, traps)
            for argument in inputs.sample.arguments
            if argument.shape is not None
        ]
        yield inputs.values | {guard.name: guard.tensor for guard in guards}
        self.trial.step("run", f"looking for stray writes{where} on {name} inputs")
        for guard in guards:
            guard.require_intact(knows_roles=not self.trial.is_edited)

    def compare(self, inputs: Inputs, name: str, got: Any, want: Any) -> ComparedOutput:
        self.trial.step("check", "comparing the outputs")
        options = self.trial.options
        rtol, atol, scale = options.rtol, options.atol, 0.0
        if rtol is None:
            rtol = inputs.round.rtol_of(name)
        if atol is None:
            scale = typical_size(want, are_large=inputs.round.is_further)
            atol = least_difference(got.dtype, may_flush=not self.trial.on_cpu)
        # The user's own tolerance has no slack for the last rounding.
        slack = 0 if self.trial.has_own_tolerance else rtol
        errors = relative_errors(got, want, scale, slack, atol)
        return ComparedOutput(inputs, name, got, want, errors, rtol)

    def time(self, evaluator: Any, inputs: Inputs) -> None:
        sample = inputs.sample
        doing = f"timing the kernel{sample.where}"
        self.trial.step("run", doing, kind="timer", name="time_evaluator")
        sample.row["cold"] = self.trial.options.cold
        sample.row.update(self.timer(evaluator, inputs.values))
        add_statistics(sample)

    def timer(self, evaluator: Any, values: Record) -> Record:
        tensors = list(to_device(values, self.handle).values())
        return time_until_stable(evaluator, tensors, self.trial.options)


def find_device(trial: Trial, named: str) -> Device:
    """`reprogen run` and its emulator join a script by replacing this one function."""
    gpu, arch = None, ""
    if tvm.runtime.enabled("cuda") and tvm.cuda().exist:
        gpu, arch = tvm.cuda(), make_target("cuda").attrs["arch"]
    name = choose_target(named, trial.options.target, gpu, arch)
    target, about = make_target(name), trial.environment
    kind = str(target.kind.name)
    if kind not in ("cuda", "llvm") and name != named:
        raise UntestableError(f"This script runs on cuda and llvm, not on {kind}.")
    about.update(target=name, target_kind=kind)
    about["arch"] = target.attrs.get("arch")
    if "cpu" in target.keys:
        about["device"], trial.on_cpu = f"CPU ({make_target('native').mcpu})", True
        return Device(trial, target, tvm.cpu())
    if kind != "cuda":
        about["device"] = None
        return Device(trial, target, None)
    about["device"] = gpu and str(gpu.device_name)
    look_at_cuda(about)
    return Device(trial, target, gpu)


# ---- Guarded memory
BAND = 1 << 16  # bytes: whole pages on every system


class DLTensor(ctypes.Structure):
    """As it lies behind the header of one of TVM's tensors."""

    HEADER_BYTES = 24
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_ndim_dtype_shape_strides", ctypes.c_uint64 * 4),
        ("byte_offset", ctypes.c_uint64),
    )


class Guarded:
    """An array on the device, between two bands that the kernel must leave alone."""

    def __init__(self, argument: Argument, array: Any, device: Any, traps: bool):
        self.name = argument.name
        self.is_output = "out" in argument.role
        self.data = array.ravel().view("uint8")
        # Around an input, 0xFF is a NaN of every float type: a stray read shows too.
        self.filler = 0xA5 if self.is_output else 0xFF
        size = (self.data.size // BAND + 3) * BAND
        memory = np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), "uint8")
        self.start = (size - BAND - self.data.size) // 64 * 64  # TVM's alignment
        self.end = self.start + self.data.size
        memory[: self.start] = memory[self.end :] = self.filler
        memory[self.start : self.end] = self.data
        if traps:  # on a CPU, so that even a read of the last band is fatal
            last_band = ctypes.c_void_p(memory[-BAND:].ctypes.data)
            ctypes.CDLL(None).mprotect(last_band, BAND, 0)
            whole = tvm.runtime.from_dlpack(memory)
            self.read: Any = lambda: memory[:-BAND]
        else:
            whole = tvm.runtime.tensor(memory, device)
            self.read = whole.numpy
        self.tensor = whole._create_view(array.shape, argument.dtype, self.start)
        # A kernel refuses a tensor with a byte_offset, so move the pointer instead.
        address = self.tensor.__chandle__() + DLTensor.HEADER_BYTES
        fields = DLTensor.from_address(address)
        fields.data += fields.byte_offset
        fields.byte_offset = 0

    def require_intact(self, knows_roles: bool) -> None:
        before, inside, behind = np.split(self.read(), [self.start, self.end])
        if (before != self.filler).any() or (behind != self.filler).any():
            raise RuntimeError(f"the kernel wrote outside `{self.name}`")
        if knows_roles and not self.is_output and (inside != self.data).any():
            raise RuntimeError(f"the kernel wrote to its input `{self.name}`")


# ---- When an element is right
MASK = 6e4  # a value this large is likely to stand for minus infinity, as in a mask
LEAST_NORMAL = 1.2e-38  # of float32: a GPU flushes what is smaller to zero


def typical_size(values: Any, are_large: bool = False) -> float:
    """The upper quartile of the magnitudes, without zeros and a mask's values."""
    step = (np.size(values) >> 16) | 1  # an odd one meets all columns
    sizes = np.abs(np.ravel(values)[::step].astype("float64"))
    sizes = sizes[(sizes > 0) & np.isfinite(sizes)]
    # Among values that are large on purpose, only the very largest can be a mask's.
    mask = sizes.max(initial=MASK) if are_large else MASK
    plain = sizes[sizes < mask]
    if not plain.size:
        plain = np.append(sizes, 0)
    return float(np.quantile(plain, 0.75))


def least_difference(dtype: Any, may_flush: bool = True) -> float:
    """Near zero a type has no relative precision, so a value may be two steps off."""
    if "float" not in dtype.name or dtype.name.endswith("fnu"):  # e8m0fnu has no zero
        return 0.0
    step = float(np.nextafter(dtype.type(0), dtype.type(1)))
    return max(2 * step, LEAST_NORMAL if may_flush else 0)


def relative_errors(got: Any, want: Any, scale: float, rtol: float, atol: float) -> Any:
    """Each error as a share of |want| + scale. That of a wrong integer is infinite."""
    if "float" not in got.dtype.name:
        return np.where(got == want, 0.0, np.inf)
    is_narrow = max(got.itemsize, want.itemsize) <= 4 and "float" in want.dtype.name
    wide = "float32" if is_narrow and scale < 1e30 else "float64"  # for speed

    def rounded(values: Any) -> Any:
        return values.astype(got.dtype).astype(wide)

    with np.errstate(all="ignore"):
        actual = got.astype(wide).ravel()
        expected = want.astype(wide).ravel()
        sizes = np.abs(expected) + scale
        errors = np.maximum(np.abs(actual - expected) - atol, 0) / sizes
        # An element is right too if a value within rtol rounds to it, or both are NaN.
        doubtful = np.flatnonzero(~(errors <= rtol))
        actual, expected = actual[doubtful], expected[doubtful]
        slack = np.nan_to_num(rtol * sizes[doubtful], posinf=0)
        low, high = rounded(expected - slack), rounded(expected + slack)
        right = (low <= actual) & (actual <= high)
        right |= np.isnan(actual) & np.isnan(rounded(expected))
        right |= np.abs(actual - expected) <= atol
    errors[doubtful[right]] = 0
    errors[doubtful[np.isnan(errors[doubtful])]] = np.inf
    return errors.reshape(got.shape)


def mismatch(name: str, got: Any, want: Any, errors: Any, rtol: float) -> list[str]:
    """In words: how many elements are wrong, and the worst."""
    at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    count = f"{(errors > rtol).sum()} of {errors.size} elements of {name} differ"
    return [count, f"worst at {list(at)}: got {got[at]!s}, expected {want[at]!s}"]


# ---- When a sample is right
WIDEST_RTOL = 0.25  # a wider tolerance can refute a result, but not confirm it
SUPPLY_HINT = "To supply yours: reprogen generate --inputs FILE, --reference FILE:NAME"
UNDEFINED = " (TIR leaves NaN, infinity and x / 0 undefined: it may be no bug)"


@dataclasses.dataclass
class ComparedOutput:
    """One output in one round. An element is wrong if its error is over rtol."""

    inputs: Inputs
    name: str
    got: Any
    want: Any
    errors: Any
    rtol: float


class Verdict:
    """On one sample, over all its rounds. A lack of evidence is never a match."""

    def __init__(self, trial: Trial, sample: Sample) -> None:
        self.trial, self.sample = trial, sample
        # The least and the greatest values that each output has had in a match.
        self.matched: dict[str, set[Any]] = {name: set() for name in sample.outputs}
        self.weakness = ""  # why some round showed little or nothing
        self.doubt = ""  # why no round counts

    def add(self, output: ComparedOutput) -> None:
        name, got, rtol = output.name, output.got, output.rtol
        round = output.inputs.round
        is_float = "float" in got.dtype.name
        blanks = np.isnan(got) if is_float else got == blank(got.dtype.name, round)
        wrong = output.errors > rtol
        if wrong.any():
            count, worst = mismatch(name, got, output.want, output.errors, rtol)
            text = f"{round.name} inputs: {count}; {worst} (rtol {rtol:.2g})"
            if (wrong & blanks).any():
                text += f"; {(wrong & blanks).sum()} are NaN or were never written"
            if round.name == "special":
                text += UNDEFINED
            raise WrongResultError(text)
        if round.name == "special":  # it can refute, and no more
            return
        is_too_wide = rtol > WIDEST_RTOL if is_float else rtol == np.inf
        if is_too_wide and not self.trial.has_own_tolerance:
            self.note(round.name, f"the kernel's rounding of {name} could hide a fault")
            return
        # In a byte, a right value is often the blank one.
        unwritten = blanks.sum() if is_float or got.itemsize > 1 else 0
        if unwritten:
            self.note(
                round.name, f"{unwritten} values of {name} are NaN or blank in both"
            )
        if unwritten < got.size:
            self.matched[name] |= {output.want.min(), output.want.max()}

    def note(self, round: str, weakness: str) -> None:
        self.weakness = self.weakness or f"{round} inputs: {weakness}"

    def record(self) -> None:
        row, remarks = self.sample.row, self.sample.remarks
        if self.matched and all(self.matched.values()) and not self.doubt:
            row["check"] = "matched"
            for name, extremes in self.matched.items():
                if len(extremes) == 1:
                    remarks.append(f"{name} was constant")
            remarks.append(self.weakness)
        elif self.trial.no_reference:
            remarks.append(f"no reference: {self.trial.no_reference}. {SUPPLY_HINT}")
        else:
            why = self.doubt or self.weakness or "no output was compared"
            remarks.append(f"{why}. {SUPPLY_HINT}")
        row["reason"] = "; ".join(filter(None, dict.fromkeys(remarks))) or None
        row.update(reference=self.trial.reference, ran=True)


# ---- The reference for a kernel that has no NumPy form, or was edited: TVM's plain build
def widened(values: Record, wide: str | None) -> Record:
    """Copies of the arrays, with that type in place of each float type."""
    copies = dict(values)
    for name, value in values.items():
        if hasattr(value, "dtype"):
            is_widened = wide and "float" in value.dtype.name
            copies[name] = value.astype(wide if is_widened else value.dtype)
    return copies


def to_device(values: Record, device: Any) -> Record:
    tensors = dict(values)
    for name, value in values.items():
        if isinstance(value, np.ndarray):
            tensors[name] = tvm.runtime.tensor(value, device)
    return tensors


def run_unscheduled(
    parse: Any, kernel: str, values: Record, wide: str | None
) -> Record:
    tensors = to_device(widened(values, wide), tvm.cpu())
    plain_build(parse, kernel, wide)(*tensors.values())
    return {name: t.numpy() for name, t in tensors.items() if hasattr(t, "numpy")}


@functools.cache
def plain_build(parse: Any, kernel: str, wide: str | None) -> Any:
    """For this CPU, with that float type except in bit patterns."""
    no_dtype = r'(?m)([Bb]uffer\([^"\n]*?\))(?=\)$|, (?!dtype)\w+=)'  # means float32
    narrow = r'(?<!reinterpret\(")(?<=[".])b?float(16|32|8_[a-z0-9]+?)(?=x\d+\b|\b)'
    if wide:
        kernel = re.sub(narrow, wide, re.sub(no_dtype, r'\1, "float32"', kernel))
    settings = {"fast-math-reassoc": True} if wide else {"opt-level": 1}
    with make_target("native", **settings) as target:
        return tvm.tirx.build(parse(kernel), target=target)["main"]


# ---- Timing
FLUSH_BYTES = 256 << 20  # twice the largest L2 cache


def time_until_stable(evaluator: Any, tensors: list[Any], options: Any) -> Record:
    """Warms up, then repeats until the median is known to 0.5% or --max-time is up."""
    flush = FLUSH_BYTES if options.cold else 0

    def batch(number: int, repeat: int, flush: int) -> list[float]:
        timer = evaluator(number=number, repeat=repeat, cache_flush_bytes=flush)
        return [float(seconds) for seconds in timer(*tensors).results]

    deadline = time.monotonic() + options.max_time
    number, stable = 1, False
    times = batch(number, 3, flush)
    once = max(min(times), 1e-7)
    if 3 * once < options.max_time:  # else there is time for those three alone
        [once] = batch(int(min(0.025 / once, 1000)) + 1, 1, 0)  # 25 ms of warm-up
        once = max(once, 1e-9)
        if not options.cold:  # each time is the mean over 1 ms
            number = int(min(1e-3 / once, 10000)) + 1
        repeat = int(np.clip(options.max_time / (4 * number * once), 3, 10))
        times = batch(number, repeat, flush)
        while not stable and time.monotonic() < deadline:
            times += batch(number, repeat, flush)
            stable = len(times) >= 20 and spread(times) / len(times) ** 0.5 < 0.005
    return {"times": times, "stable": stable, "runs_per_time": number}


def spread(times: list[float]) -> float:
    low, median, high = np.percentile(times, [25, 50, 75])
    return float((high - low) / median) if median else 0.0


def add_statistics(sample: Sample) -> None:
    row, times = sample.row, sample.row["times"]
    median = float(np.median(times))
    row.update(median=median, spread=spread(times))
    row["deviation"] = float(np.std(times))
    row.update(bytes=sample.bytes, flops=sample.flops, ran=True)
    for rate, amount in ("gb_per_s", sample.bytes), ("gflop_per_s", sample.flops):
        row[rate] = amount / median / 1e9 if amount and median else None


# ---- Watching the build, so that a failure names its rule, pass or compiler
RULES = ["matmul", "gemv", "reduction", "general-reduction", "fallback"]
RULES += ["transpose", "low-batch-gemv", "rmsnorm"]
BUILT_IN_SCHEDULES = ["dlight", *RULES, "default-gpu", "none"]
CUDA_COMPILER = "tvm_callback_cuda_compile"


def respelled(kernel: str) -> tuple[str, Any]:
    """The kernel and its names. After TVM 0.27, some have moved or were renamed."""
    if not hasattr(tvm.script, "s_tir"):
        return kernel, None
    homes = {"Ts": tvm.script.s_tir, "T": tvm.script.tirx, "I": tvm.script.ir}
    aliases = ["Ts", "T"] if "s_tir=True" in kernel else ["T"]
    for old in set(re.findall(r"\bT\.(\w+)", kernel)):
        later = old.replace("prim_func", "function").replace("Buffer", "Tensor")
        later = later.replace("buffer", "tensor")
        for alias, new in itertools.product(aliases, [old, later]):
            if hasattr(homes[alias], new):
                kernel = re.sub(rf"\bT\.{old}\b", f"{alias}.{new}", kernel)
                break
    return re.sub(r"(@Ts\..*)s_tir=True(, )?", r"\1", kernel), homes


def dlight_rule(name: str) -> Any:
    """The class of one of RULES."""
    members = vars(tvm.s_tir.dlight.gpu).items()
    classes = {key.lower(): each for key, each in members if callable(each)}
    return classes[name.replace("-", "")]


class WatchedRule:
    def __init__(self, trial: Trial, rule: Any) -> None:
        self.trial, self.rule = trial, rule

    def apply(self, *arguments: Any) -> Any:
        name = type(self.rule).__name__
        label = f"dlight's {name} rule"
        self.trial.step("schedule", f"applying {label}", kind="rule", name=name)
        found = self.rule.apply(*arguments)
        if found:
            sch = found[0] if isinstance(found, list) else found
            self.trial.build.update(applied=label, trace=str(sch.trace))
        return found


def watch_passes(trial: Trial) -> list[Any]:
    """The instruments for a PassContext."""
    names: list[str] = []  # a pass may run others

    def report() -> None:
        stage = trial.result["stage"]
        if names:
            doing = f"running the pass {names[-1]}"
            trial.step(stage, doing, kind="pass", name=names[-1])
        else:
            trial.step(stage, "generating code")

    class Watcher:
        def run_before_pass(self, mod: Any, info: Any) -> None:
            names.append(str(info.name))
            report()

        def run_after_pass(self, mod: Any, info: Any) -> None:
            if trial.result["stage"] == "build":
                dump_ir(trial, mod, info.name)
            names.pop()
            report()

    return [tvm.instrument.pass_instrument(Watcher)(), *trial.instruments]


def start_schedule(trial: Trial, mod: Any) -> None:
    name = trial.schedule
    trial.step("schedule", f"applying the schedule {name}", kind="schedule", name=name)
    with contextlib.suppress(Exception):  # TVM's printer has gaps
        trial.tvmscript = mod.script()


def note_schedule(trial: Trial, mod: Any) -> None:
    with contextlib.suppress(Exception):
        before, trial.tvmscript = trial.tvmscript, mod.script()
        trial.is_as_written = trial.tvmscript == before
    trial.build["applied"] = trial.build["applied"] or what_was_applied(trial, mod)
    dump_ir(trial, mod, "schedule")


def what_was_applied(trial: Trial, mod: Any) -> str:
    name = trial.schedule
    if not trial.is_as_written:
        return "DefaultGPUSchedule" if name == "default-gpu" else "the job's own"
    if name == "none":
        return "none"
    if trial.on_cpu:
        return "none: it is for GPUs"
    if mod["main"].attrs.get("tirx.is_scheduled"):
        return "none: already scheduled"
    if name in RULES:
        raise UntestableError(f"The {name} rule doesn't apply. Try --schedule dlight.")
    return "none: no rule applies"


def require_threads(trial: Trial) -> None:
    tags = r'(?<!block\()"(blockIdx|threadIdx)\.[xyz]"|[".]device_entry["(]'
    if trial.on_cpu and re.search(tags, trial.tvmscript):
        raise UntestableError(f"This kernel is bound to GPU threads: {EMULATE}")


@contextlib.contextmanager
def watch_compiler(trial: Trial) -> Iterator[None]:
    """Keeps the CUDA source, even if the compiler refuses it."""
    real = tvm.get_global_func(CUDA_COMPILER)

    def compile_cuda(source: str, *settings: Any) -> Any:
        trial.build["cuda_source"] = str(source)
        trial.build["tensor_cores"] = bool(re.search(r"mma_sync|mma\.", source))
        trial.step("build", "compiling the CUDA source", kind="compiler", name="cuda")
        return real(source, *settings)

    trial.step("build", "compiling")
    tvm.register_global_func(CUDA_COMPILER, compile_cuda, override=True)
    try:
        yield
    finally:
        tvm.register_global_func(CUDA_COMPILER, real, override=True)
    trial.build["compiled"] = True


def require_device_code(trial: Trial, lib: Any) -> None:
    """TVM builds an unscheduled kernel into nothing, and with no GPU compiles none."""
    if not trial.on_cpu and "cuda_source" not in trial.build:
        if not lib.imports:
            raise RuntimeError("no device code: no loop is bound to a GPU thread")
        tvm.get_global_func(CUDA_COMPILER)(lib.imports[0].inspect_source())


# ---- Finding TVM and CUDA, and when the machine is to blame
TVM_PACKAGES = ["apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.14.post1", "numpy"]
CUDA_PACKAGES = ["cuda-bindings==13.*", "cuda-toolkit[cccl,crt,cudart,nvrtc]==13.*"]
PIP = f"Run this file with `uv run`, or first run:\n  {sys.executable} -m pip install"
GET_CUDA = f"{PIP} {shlex.join(CUDA_PACKAGES)}"
EMULATE = "check it with: reprogen emulate -- python THIS_FILE"
MACHINE_ERRORS = {
    "NO_BINARY_FOR_GPU|no kernel image": "The code doesn't load on this card",
    "busy or unavailable|DEVICE_UNAVAILABLE": "The card is busy",
    "(?s)Cannot find function.*global registry": "The kernel needs a missing library",
}


def use_pips_cuda(scratch: str) -> None:
    """TVM doesn't find it by itself. What fails here is reported once it is needed."""
    roots = (Path(entry, "nvidia/cu13").absolute() for entry in sys.path)
    root = next((each for each in roots if (each / "include/cccl").exists()), None)
    if not root:
        return
    for library in ("libcudart.so.13", f"{root}/lib/libcudart.so.13"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
            break
    toolkit = os.environ.get("CUDA_PATH", scratch)
    if not Path(toolkit, "targets").is_dir():
        with contextlib.suppress(OSError):
            Path(scratch, "targets").mkdir()
            Path(scratch, f"targets/{platform.machine()}-linux").symlink_to(root)
            os.environ["CUDA_PATH"] = scratch


def load_tvm(trial: Trial, packages: list[str] = TVM_PACKAGES) -> None:
    """Only now, so that a TVM that is missing, or crashes, is a result too."""
    global np, tvm
    trial.step(None, "importing TVM")
    for name in ("importlib._bootstrap", "importlib._bootstrap_external"):
        inspect.modulesbyfile[f"<frozen {name}>"] = name  # spares TVM a slow search
    try:
        import numpy as np
        import tvm.s_tir.dlight
        import tvm_ffi
    except Exception as error:
        fix = f"{GET_CUDA} {shlex.join(packages)}"
        raise UntestableError(f"TVM 0.25 or later can't be imported ({error}). {fix}")
    about = trial.environment
    about.update(tvm=tvm.__version__, tvm_ffi=tvm_ffi.__version__)
    about["tvm_commit"] = getattr(sys.modules.get("tvm._version"), "commit_id", None)
    about["python"] = platform.python_version()
    about["platform"] = f"{platform.system()} {platform.machine()}"
    if trial.doubted.get("signal"):  # with the wrong tvm-ffi, this crashes too
        trial.step(None, "trying tvm-ffi")
        tvm.ir.save_json(tvm.te.placeholder((1,)))


def make_target(name: str, **settings: Any) -> Any:
    native = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    try:
        return tvm.target.Target(native | settings if name == "native" else name)
    except Exception:
        raise UsageError(f"unknown target {name!r}: give native, a TVM tag or JSON")


def choose_target(named: str, given: str | None, gpu: Any, arch: str) -> str:
    """What to build for: the target as given, else the card here, else as named."""
    name = given or named
    target = make_target(name)
    if target.kind.name != "cuda" or given not in (None, "cuda"):
        return name
    if gpu is None:  # for plain "cuda", TVM would assume sm_50, which CUDA 13 rejects
        usable = named != "cuda" and make_target(named).kind.name == "cuda"
        return named if usable else "nvidia/geforce-rtx-3070"
    if name != "cuda" and target.attrs["arch"].rstrip("af") == arch.rstrip("af"):
        return name
    card = {"kind": "cuda", "arch": arch}
    for limit in ("max_threads_per_block", "max_shared_memory_per_block"):
        card[limit] = getattr(gpu, limit)
    return json.dumps(card)


def look_at_cuda(about: Record) -> None:
    """Notes the driver, and chooses a compiler that it and the card can use."""
    if platform.system() == "Windows":
        raise UntestableError("On Windows, use WSL2 for CUDA, or add --target llvm.")
    driver = ctypes.c_int(0)
    with contextlib.suppress(OSError, AttributeError):  # there is none
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(driver))
        about["driver_error"] = ctypes.CDLL("libcuda.so.1").cuInit(0) or None
    about["driver"] = driver.value or None
    is_old_card = int(about["arch"][3:].rstrip("af")) < 75
    choose_compiler(about, newest=12 if is_old_card else driver.value // 1000 or 99)
    if is_old_card and float(about.get("compiler_version") or 0) >= 13:
        raise UntestableError(f"{about['arch']} is too old for CUDA 13: use CUDA 12.")


def choose_compiler(about: Record, newest: int) -> None:
    """NVRTC if it is whole, else nvcc, unless TVM_CUDA_COMPILE_MODE has chosen."""
    versions, about["compiler"] = {}, None
    try:
        from cuda.bindings import nvrtc

        os.listdir(f"{tvm.support.nvcc.find_cuda_path()}/targets")  # for its headers
        _, major, minor = nvrtc.nvrtcVersion()
        versions["nvrtc"] = f"{major}.{minor}"
    except Exception as error:
        about["nvrtc_error"] = f"{type(error).__name__}: {error}"
    if release := re.search(r"release (\d+\.\d+)", os.popen("nvcc -V 2>&1").read()):
        versions["nvcc"] = release[1]
    if versions:
        usable = [mode for mode in versions if float(versions[mode]) < newest + 1]
        mode = os.environ.setdefault("TVM_CUDA_COMPILE_MODE", [*usable, *versions][0])
        about.update(compiler=mode, compiler_version=versions.get(mode, ""))


def require_gpu(about: Record, gpu: Any) -> None:
    driver = (about["driver"] or 0) // 1000
    code = about.get("driver_error")
    needed = 13  # by TVM's wheel, which otherwise sees no GPU
    if gpu is not None:
        needed = int(float(about.get("compiler_version") or 0))
    if 0 < driver < needed:
        fix = "Install driver 580, cuda-compat (data-centre cards), or all of CUDA 12."
        raise UntestableError(f"The driver is too old for CUDA {needed}. {fix}")
    if code not in (None, 100):  # 100 is for no device
        why = ": it doesn't match its kernel module, so reboot" if code == 803 else ""
        raise UntestableError(f"The driver fails with CUDA error {code}{why}.")
    if gpu is None and driver and not tvm.runtime.enabled("cuda"):
        raise UntestableError(f"TVM could not load the CUDA runtime. {GET_CUDA}")
    if gpu is None:
        raise UntestableError(
            f"No CUDA GPU was found. Add --target native, or {EMULATE}"
        )


def excuse(trial: Trial, error: Exception) -> str:
    """Why a sample can't run here. An error of the kernel's is raised again."""
    is_refusal = isinstance(error, TypeError | ValueError)  # of an argument, by TVM
    if trial.is_edited and is_refusal and trial.result["stage"] == "run":
        raise UsageError(f"{EDITED}. With the old INPUT_ARGS, TVM says: {error}")
    for pattern, cause in MACHINE_ERRORS.items():
        if re.search(pattern, str(error)):
            raise UntestableError(f"{cause}: {error}")
    is_full = isinstance(error, OSError) and error.errno == errno.ENOMEM
    is_full |= isinstance(error, MemoryError)
    if is_full or re.search("(?i)out.of.memory", str(error)):
        return "not run to the end: too large for this machine's memory"
    raise error


# ---- One attempt at a job, and how it ended
Job = Callable[[Trial], None]


def attempt(job: Job, trial: Trial) -> Record:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "log").touch()
        run = functools.partial(run_job, job, trial, scratch)
        if trial.options.in_process:
            result = run(None)
        else:
            result = in_child(run, trial.result, trial.options.timeout)
        log = Path(scratch, "log").read_text(errors="replace")
    say(log, sys.stderr, end="")
    result["log"] = log[-4000:]
    if result.get("signal") == "SIGKILL":  # the system is out of memory
        result["status"] = "skipped"
    # A wrong result stands, whatever has happened to a later sample.
    rows = result["measurements"]
    rows += [row for row in result["extra_samples"] if row["check"] == "mismatched"]
    if wrong := [row for row in rows if row["check"] == "mismatched"]:
        where = format_sizes(wrong[0]["variables"]) or "its one size"
        error = f"wrong result at {where} on {wrong[0]['reason']}"
        result.update(status="failed", stage="check", error=error)
    if wrong or result["status"] != "failed":  # so no step has broken off
        del result["while"], result["running"]
    return result


def run_job(job: Job, trial: Trial, scratch: str, send: Any) -> Record:
    if send:
        log = os.open(Path(scratch, "log"), os.O_WRONLY | os.O_APPEND)
        os.dup2(log, 2)
        sys.breakpointhook = lambda *_, **__: print("breakpoint() needs --in-process")
    trial.send, result = send, trial.result
    try:
        use_pips_cuda(scratch)
        job(trial)
        rows = result["measurements"]
        if rows and not any(row["ran"] for row in rows):
            raise UntestableError(rows[0]["reason"])
        return result | {"ending": "finished", "status": "passed", "stage": None}
    except UsageError as cause:
        return result | {"ending": "usage", "status": "skipped", "error": str(cause)}
    except (UntestableError, BrokenPipeError) as cause:
        return result | {
            "ending": "untestable",
            "status": "skipped",
            "error": str(cause),
        }
    except Exception as error:
        if not send:
            traceback.print_exc()
        return result | describe_error(error)


# ---- The child process, in which a crash or a hang is an ending like any other
LONGEST_WAIT = 1e6  # seconds: a pipe can't be polled for much longer
SLOW_STEP = 2  # seconds, after which a person wants to know what is going on


def in_child(function: Any, latest: Record, timeout: float) -> Record:
    """Calls function(send) in a child, until a record that it sends has an ending."""
    context: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else None)
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=child_main, args=(function, writer))
    child.start()
    writer.close()
    patience = min(max(timeout - SLOW_STEP, 0), LONGEST_WAIT)
    try:
        while "ending" not in latest:
            if not reader.poll(min(timeout, SLOW_STEP)):
                if latest.get("while"):
                    say(f"{latest['while']}...", sys.stderr)
                # Between stages it waits for TVM or for a device, which is no hang.
                if latest["stage"] and not reader.poll(patience):
                    error = f"hang: no progress for {timeout:g} s (--timeout)"
                    return latest | {"ending": "hang", "error": error, "signal": None}
            latest = reader.recv()
        return latest
    except (EOFError, BrokenPipeError):  # the second is Windows's
        child.join()
        name = signal.Signals(-child.exitcode).name if child.exitcode < 0 else None
        error = f"the process died with {name or f'code {child.exitcode}'}"
        ending = "signal" if name else "exit"
        return latest | {"ending": ending, "error": error, "signal": name}
    finally:
        child.kill()
        child.join()


def child_main(function: Any, pipe: Any) -> None:
    with contextlib.suppress(OSError, AttributeError, TypeError):  # only Linux can
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # die with the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    last = function(pipe.send)
    with contextlib.suppress(OSError, ValueError):  # nobody is reading
        sys.stdout.flush()
    pipe.send(last)
    os._exit(0)  # after a device fault, CUDA's clean-up can hang


def describe_error(error: BaseException) -> Record:
    """Its text without a compiler's warnings, and its last frames as file:function."""
    text = re.sub(r"(?s)\n(\S+\(\d+\): warning|Remark: ).*?\n(?=\n)", "", str(error))
    text = re.sub(r"\n\n+", "\n", f"{type(error).__name__}: {text}").strip(": \n\0")
    places, own = [], os.path.abspath(sys.argv[0])  # whatever it has been renamed to
    for frame in traceback.extract_tb(error.__traceback__)[-30:]:
        is_own = os.path.abspath(frame.filename) == own
        places.append(
            f"{'script' if is_own else Path(frame.filename).name}:{frame.name}"
        )
    return {"ending": "exception", "error": text, "traceback": places}


# ---- Blaming the kernel only for what it did
TRIVIAL_KERNEL = """@T.prim_func(s_tir=True)
def trivial(one: T.Buffer((), "float16")):
    with T.sblock("one"):
        v = T.axis.spatial(1, 0)
        one[()] = T.float16(1)"""


def judge(job: Job, control: Job | None, options: Any) -> Record:
    result = attempt(job, Trial(options))
    if was_running(result, "reference"):
        trial = Trial(options)  # the kernel can still be run and timed
        trial.no_reference = f"it failed: {result['error']}"
        result = attempt(job, trial)
    if result["status"] == "failed":
        result |= outside_the_kernel(result)
    if result["status"] == "failed" and control:
        why = what_a_control_shows(control, options, result)
        if why:
            result.update(ending="untestable", status="skipped", error=why)
            result["measurements"] = []
    if result["status"] == "failed" and result["stage"] == "parse":
        error = f"KERNEL was edited and doesn't parse: mend it. {result['error']}"
        result.update(ending="usage", status="skipped", error=error)
    for key in ("status", "stage", "error"):
        result["builds"][0][key] = result[key]
    return result


def was_running(result: Record, kind: str) -> bool:
    return bool(result.get("running")) and result["running"]["kind"] == kind


def outside_the_kernel(result: Record) -> Record:
    """What to change in a failure that came while the kernel had no part in it."""
    error, doing = result["error"], result.get("while")
    if result["stage"] == "parse" and not result.get("edited"):
        error = f"This TVM can't read the TVMScript: use the script's own. {error}"
        return {"ending": "untestable", "status": "skipped", "error": error}
    if result["stage"] not in (None, "check") or not doing:
        return {}
    if result["ending"] == "exception" and "tvm" not in result["environment"]:
        error = f"the constants disagree ({error}): run reprogen upgrade"
        return {"ending": "usage", "status": "skipped", "error": error}
    # A write far past the guards kills the process later, in NumPy or in Python.
    if result["builds"][0]["compiled"] and result.get("signal") in (
        "SIGSEGV",
        "SIGABRT",
    ):
        error = f"{error} {doing}: the kernel damaged its memory"
        return {"stage": "run", "error": error}
    return {"status": "skipped", "error": f"The script itself failed, {doing}: {error}"}


def what_a_control_shows(control: Job, options: Any, result: Record) -> str | None:
    """Why the failure says nothing of the kernel, if a trivial one has it too."""
    if options.in_process and result["stage"] in ("run", "check"):
        return None  # its process would share a GPU that has been used
    trial = Trial(options)
    trial.doubted, trial.schedule = result, "dlight"
    if result["stage"] == "schedule":
        name = result["builds"][0]["schedule"]
        trial.schedule = name if name in BUILT_IN_SCHEDULES else "none"
    trivial = attempt(control, trial)
    if trivial["status"] != "failed":
        return None
    if trivial.get("signal") and trivial["stage"] is None:
        good = "0.1.12" if "0.25." in result["environment"]["tvm"] else "0.1.14.post1"
        return f"TVM crashes whatever the kernel. {PIP} apache-tvm-ffi=={good}"
    trivial |= outside_the_kernel(trivial)
    if how_far(trivial) != how_far(result):
        return None
    fix = "" if trivial["environment"].get("compiler", True) else f"\n{GET_CUDA}"
    return f"A trivial kernel fails here too: {trivial['error'][-500:]}{fix}"


def how_far(result: Record) -> tuple[str, bool]:
    return result["stage"], "cuda_source" in result["builds"][0]


def run_trivial_kernel(trial: Trial, lib: Any, device: Device) -> None:
    """As far as the kernel in doubt has come."""
    if trial.doubted["stage"] not in ("run", "check"):
        return
    sample = Sample(0, {}, [Argument("one", "out", "float16", [])])
    inputs = draw(sample, Round("random", 0, {}), seed=0, number=0)
    with recording(trial, sample):
        with device.guarded(inputs) as tensors:
            lib["main"](tensors["one"])
            device.handle.sync()
            got = tensors["one"].numpy()
            output = device.compare(inputs, "one", got, np.ones(()))
            Verdict(trial, sample).add(output)
        sample.row["ran"] = True
        if was_running(trial.doubted, "timer"):
            evaluator = functools.partial(lib.time_evaluator, "main", device.handle)
            device.time(evaluator, inputs)


# ---- The command line
EXIT_CODES = {"passed": 0, "failed": 1, "skipped": 125}


def run_command_line(job: Job, control: Job, conclude: Any = None) -> int:
    """conclude(result) may add to the result, however the job has ended."""

    def run() -> Record:
        result = judge(job, control, options)
        if conclude:
            conclude(result)
        if result["ending"] == "usage":
            raise UsageError(result["error"])
        return result

    options = parse_options()
    if not options.in_process:  # so that it cleans up
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    if hasattr(sys.stdout, "reconfigure"):  # so that a print outlives a crash
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    json_file = options.json or os.devnull
    try:
        if json_file == "-":  # all else then goes to standard error
            json_file = os.dup(1)
            os.dup2(2, 1)
        elif options.json:
            require_room_for_result(Path(json_file), options.baseline)
        if options.baseline:
            result = against_baseline(run, Path(options.baseline), options.max_slowdown)
        else:
            result = run()
        mode = "a" if str(json_file).startswith(OPEN_STREAMS) else "w"
        with open(json_file, mode) as file:
            say(json.dumps(with_text_changed(result, anonymous), indent=1), file)
        if options.show_cuda:
            say(result["builds"][0].get("cuda_source", "// there is no CUDA source"))
        say("\n".join(summary(result)))
    except (UsageError, OSError) as error:
        say(f"error: {error}", sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Exception:  # a fault of this script must not pass for the kernel's
        traceback.print_exc()
        return 125
    return EXIT_CODES[result["status"]]


def parse_options() -> Any:
    parser = argparse.ArgumentParser(description="Build, check and time a TVM kernel.")
    add, number = parser.add_argument, at_least(0)
    add("--target", help="a tag, native, llvm or JSON; default: the card, else TARGET")
    repeated: Record = {"action": "append", "default": []}
    add("--var", dest="variables", type=variable_values, metavar="n=1,32", **repeated)
    names = f"{', '.join(BUILT_IN_SCHEDULES)}, or one of SCHEDULES"
    add("--schedule", dest="schedules", metavar="NAME", help=names, **repeated)
    add("--build-only", action="store_true", help="compile and stop")
    only = parser.add_mutually_exclusive_group().add_argument
    only("--no-check", action="store_true", help="only time it")
    only("--check-only", action="store_true", help="only check it")
    add("--special-values", action="store_true", help="try NaN, infinity and x / 0")
    add("--seed", type=at_least(0, int), default=0, help="of the inputs")
    add("--rounds", type=at_least(1, int), default=1, help="sets of random inputs")
    add("--rtol", type=number, help="replace the relative tolerance")
    add("--atol", type=number, help="replace the absolute tolerance")
    add("--cold", action="store_true", help="flush the cache before each timed run")
    add("--max-time", type=number, default=1, help="seconds to time each sample")
    add("--cpu-budget", type=number, default=20, help="CPU seconds for each sample")
    add("--timeout", type=at_least(0.1), default=300, help="seconds until it has hung")
    add("--in-process", action="store_true", help="no child process: for pdb and gdb")
    add("--dump-ir", metavar="DIR", help="write the module after each pass")
    add("--show-cuda", action="store_true", help="print the CUDA source")
    add("--json", metavar="FILE", help="write the result; - is standard output")
    add("--baseline", metavar="RESULT.json", help="fail if slower than this")
    add("--max-slowdown", type=percentage, default=0.1, metavar="10%")
    options = parser.parse_args()
    is_given = any(each.startswith("--max-slowdown") for each in sys.argv)
    if is_given and not options.baseline:
        say("warning: --max-slowdown does nothing without --baseline", sys.stderr)
    return options


def at_least(least: float, kind: Any = float) -> Any:
    def number(text: str) -> Any:
        if not least <= kind(text) < 2**63:
            raise argparse.ArgumentTypeError(f"{text}: give a number from {least:g} up")
        return kind(text)

    return number


def percentage(text: str) -> Any:
    value = at_least(0)(text.removesuffix("%"))
    if 0 < value < 1 and "%" not in text:
        raise argparse.ArgumentTypeError(f"{text}: give a percentage, such as 10%")
    return value / 100


def variable_values(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.partition("=")
    return name.strip(), [at_least(0, int)(size) for size in sizes.split(",")]


def take_options(
    trial: Trial, schedule: str, variables: Record, stored: Collection[str] = ()
) -> None:
    """Those that depend on the script: its default schedule, variables and schedules."""
    name = trial.schedule = trial.build["schedule"] = trial.schedule or schedule
    if name not in [*BUILT_IN_SCHEDULES, *stored]:
        known = ", ".join([*BUILT_IN_SCHEDULES, *stored])
        raise UsageError(f"no schedule {name!r}: choose one of {known}")
    for name, _ in trial.options.variables:
        if name not in variables:
            raise UsageError(f"--var {name}: the variables are {list(variables)}")
    if trial.has_own_tolerance:
        trial.result["warnings"].append(f"with --rtol or --atol, {FEWER_ROUNDS}")


# ---- --baseline, for bisecting a slowdown
def against_baseline(run: Callable[[], Record], path: Path, most: float) -> Record:
    """Noise only ever adds time, so a slowdown has to show in three runs of three."""
    try:
        stored = json.loads(path.read_bytes())
        results = stored.get("results", [stored])  # `reprogen run` writes several
        every = {names_of(each): medians(each) for each in results}
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError(f"{path} is no result: write one with --json")
    least: dict[str, float] = {}
    for _ in range(3):
        result = run()
        if result["status"] != "passed":
            return result
        if names_of(result) not in every:
            raise UsageError(
                f"{path} has no result of this kernel: write one with --json"
            )
        old = every[names_of(result)]
        for label, median in medians(result).items():
            if old.get(label):
                slowdown = median / old[label] - 1
                least[label] = min(slowdown, least.get(label, slowdown))
        if not least:
            error = f"{path.name} has no time for these samples on this device."
            return result | {"status": "skipped", "error": error}
        worst = max(least, key=least.__getitem__)
        result["slowdown"] = least[worst]
        if least[worst] <= most:
            return result
    error = f"{least[worst]:.0%} slower than {path.name} for {worst}"
    return result | {"status": "failed", "stage": "run", "error": error}


def names_of(result: Record) -> tuple[str | None, str]:
    return result["relax_func"], result["prim_func"]


def medians(result: Record) -> dict[str, float]:
    label = "{schedule} {variables} {shapes} on {device}"
    rows = [row | result["environment"] for row in result["measurements"]]
    return {label.format(**row): row["median"] for row in rows if row["times"]}


# ---- The result as text
REFERENCES = {"numpy": "NumPy", "tvm": "TVM's own CPU build", "supplied": "supplied"}


def summary(result: Record) -> Iterator[str]:
    about, [build] = result["environment"], result["builds"]
    names = [result.get(key) for key in ("model", "relax_func", "prim_func")]
    yield f"kernel    {' / '.join(filter(None, names))} ({result['func_hash']})"
    if target := about.get("target"):
        if target != about["named_target"]:
            target += f", in place of {about['named_target']}"
        tools = f"TVM {about['tvm']}"
        if about.get("compiler"):
            tools += f", {about['compiler']} for {about['arch']}"
        yield f"target    {target} ({tools})"
        caveat = ": not GPU times" if about["target_kind"] in ("llvm", "c") else ""
        yield f"device    {about['device'] or 'none'}{caveat}"
    applied = f" -> {build['applied']}" if build["applied"] else ""
    if build.get("cuda_source"):
        applied += f", {'with' if build['tensor_cores'] else 'without'} tensor cores"
    yield f"schedule  {build['schedule']}{applied}"
    for warning in result["warnings"]:
        yield f"warning   {warning}"
    if result.get("expected"):
        yield "expected  {outcome}; {recorded}".format(**result["expected"])
    if extra := [row for row in result["extra_samples"] if row["reference"]]:
        sizes = "; ".join(format_sizes(row["variables"]) for row in extra)
        yield f"also      checked at {sizes}"
    if result["measurements"]:
        yield ""
        yield from table(result["measurements"])
    yield ""
    yield conclusion(result)


def table(rows: list[Record]) -> Iterator[str]:
    titles = "variables,shapes,median,spread,GB/s,GFLOP/s,weight,weight x time,check"
    lines = [titles.split(",")]
    notes: dict[str, int] = {}
    for row in rows:
        cells = {"variables": format_sizes(row["variables"]), "check": row["check"]}
        cells["shapes"] = " ".join(map(str, row["shapes"])).replace(", ", "x")
        cells["weight"] = str(row["weight"])
        if row["reason"]:
            cells["check"] += f" [{notes.setdefault(row['reason'], len(notes) + 1)}]"
        if row["times"]:
            cells["median"] = format_time(row["median"])
            cells["spread"] = f"{row['spread']:.1%}"
            cells["GB/s"] = row["gb_per_s"] and f"{row['gb_per_s']:.2f}"
            cells["GFLOP/s"] = row["gflop_per_s"] and f"{row['gflop_per_s']:.2f}"
            cells["weight x time"] = format_time(row["weight"] * row["median"])
        lines.append([cells.get(title) or "-" for title in lines[0]])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(map(str.ljust, line, widths)).rstrip()
    for note, number in notes.items():
        yield f"[{number}] {note}"


def format_time(seconds: float) -> str:
    return f"{seconds * 1e3:.3f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.4g} us"


def conclusion(result: Record) -> str:
    rows, error = result["measurements"], result["error"]
    [build] = result["builds"]
    ran = sum(row["ran"] for row in rows)
    matched = [row for row in rows if row["check"] == "matched"]
    if result["status"] == "failed":
        doing = f", {result['while']}" if result.get("while") else ""
        return f"FAILED at stage {result['stage']}{doing}: {error}"
    if result["status"] == "skipped" and ran:
        return f"SKIPPED in part. {error}"
    if result["status"] == "skipped" and build["compiled"]:
        return f"SKIPPED (compiled, but not run, checked or timed). {error}"
    if result["status"] == "skipped":
        return f"SKIPPED (not compiled or run). {error}"
    if not rows:
        return "COMPILED: not run, checked or timed"
    count = f"{ran} of {len(rows)} samples ran"
    if not matched:
        return f"RAN, NOT CHECKED: {count}"
    source = REFERENCES[matched[0]["reference"]]
    is_plain = result["environment"]["target_kind"] == "llvm" and not build.get("trace")
    if matched[0]["reference"] == "tvm" and is_plain:
        source += ", so the build was compared with nothing but itself"
    text = f"PASSED: {count}, {len(matched)} matched the reference ({source})"
    if unchecked := [row for row in rows if row not in matched]:
        sizes = [format_sizes(row["variables"]) or "one case" for row in unchecked]
        text += f"; not checked: {', '.join(dict.fromkeys(sizes))}"
    blocks = sum(row.get("blocks") or 0 for row in rows)  # the emulator counts them
    blocks_run = sum(row.get("blocks_run") or 0 for row in rows)
    if blocks_run < blocks:
        text += f"; only {blocks_run} of {blocks} blocks ran"
    return text


def say(text: str, stream: Any = None, end: str = "\n") -> None:
    """A closed pipe costs the text, and not the verdict or the result file."""
    try:
        print(text, end=end, file=stream, flush=True)
    except OSError as error:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, (stream or sys.stdout).fileno())
        if not isinstance(error, BrokenPipeError):
            raise


# ---- The files that --json and --dump-ir write, which never replace somebody else's
# The results of a script and of reprogen's commands differ in their second key.
SECOND_KEYS = rb"func_hash|model|summary|pairs|total|threshold|compared"
JSON_REPORT = rb'\{\s*"format": \d+,\s*"(%s)":' % SECOND_KEYS
OPEN_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
NOT_OURS = "isn't reprogen's to replace. Choose another name, or remove the file."
DUMP_MARK = b"# While this checksum fits, --dump-ir may replace this file: "


def require_room_for_result(path: Path, baseline: str | None) -> None:
    if baseline and path.resolve() == Path(baseline).resolve():
        raise UsageError(f"--json: {path} is the baseline. Choose another name.")
    place = path if path.exists() else path.parent
    if path.is_dir() or not os.access(place, os.W_OK):
        raise UsageError(f"--json: {path} can't be written. Choose another place.")
    if path.is_file() and not str(path).startswith(OPEN_STREAMS):
        with path.open("rb") as file:
            head = file.read(1024)
        if head and not re.match(JSON_REPORT, head):
            raise UsageError(f"--json: {path} {NOT_OURS}")


def dump_ir(trial: Trial, mod: Any, after: str) -> None:
    folder = trial.options.dump_ir
    if not folder or trial.doubted:
        return
    name = re.sub(r"[^\w.-]", "_", trial.schedule)
    after = re.sub(r"[^\w.-]", "_", after)
    trial.dumps += 1
    text = f"{mod.script(show_meta=True)}\n".encode()
    try:
        os.makedirs(folder, exist_ok=True)
        if trial.dumps == 1:  # an earlier run's last files would pass for this run's
            earlier = Path(folder).glob(f"{name}-[0-9][0-9][0-9]-*.py")
            for stale in filter(is_unedited_dump, earlier):
                stale.unlink()
        path = Path(folder, f"{name}-{trial.dumps:03}-{after}.py")
        with path.open("xb") as file:
            file.write(text + DUMP_MARK + b"%d\n" % zlib.crc32(text))
    except FileExistsError as error:
        raise UsageError(f"--dump-ir: {error.filename} {NOT_OURS}")
    except OSError as error:
        raise UsageError(f"--dump-ir: {error}. Choose another folder.")


def is_unedited_dump(path: Path) -> bool:
    text, found, checksum = path.read_bytes().rpartition(DUMP_MARK)
    return bool(found) and checksum.strip() == b"%d" % zlib.crc32(text)


# ---- Folders and names, which must stay out of a result that may be posted
# A folder's name may have spaces in it, but it doesn't go on after a file's name.
FOLDER = r"""(?! )(?:(?!\.(?:py|c[cu]|so|json) )[^\n/\\"':]|\b'\b)+(?<! )[/\\]+"""
ABSOLUTE = rf"(?<![\w/.>)\]])(?:[A-Z]:|~)?[/\\]+(?:{FOLDER})+"
IN_QUOTES = rf"""(?<=['"])(?<!\w')(?:{FOLDER})+"""
BEFORE_A_FILE = rf"""(?:{IN_QUOTES}|[^\s='"]+/)(?<!\.\.\./)(?=\w[\w -]*\.[A-Za-z])"""
# One slash alone may be a target's tag or a unit.
RELATIVE = r"(?<![\w/.:-])(?:\.\.?/(?:[\w.-]+/)*|(?:[\w.-]+/){2,})(?=\w)"
LAST_PART = r"""([^\s/\\"':,]*)((?: [\w-]+)*)"""
FREE_TEXT = {"error", "log", "warnings", "reason", "recorded", "nvrtc_error"}


def anonymous(text: str) -> str:
    text = re.sub(rf"({ABSOLUTE}){LAST_PART}", last_part, text)
    text = re.sub(BEFORE_A_FILE, ".../", text)
    text = re.sub(rf"({RELATIVE}){LAST_PART}", last_part, text)
    names = {platform.node(): "<host>"}
    with contextlib.suppress(KeyError, OSError, ImportError):  # a user with no name
        names[getpass.getuser()] = "<user>"
    for name in names.keys() - {"", "root"}:  # root is nobody, and a block of TVM's
        text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", names[name], text)
    return text


def last_part(path: re.Match[str]) -> str:
    """It stays, unless it is a folder too. Only the disk knows where that name ends."""
    folders, rest = path[1], path[2] + path[3]
    ends = [word.end() for word in re.finditer(r"\S*[^\s.)]", rest)]
    for end in reversed(ends):
        if os.path.isdir(os.path.expanduser(folders + rest[:end])):
            return f".../{rest[end:]}"
    return f".../{rest}"


def with_text_changed(value: Any, change: Any, key: str = "") -> Any:
    """A copy of a result, in which every message has been through `change`."""
    if isinstance(value, dict):
        return {k: with_text_changed(each, change, k) for k, each in value.items()}
    if isinstance(value, list | tuple):
        return [with_text_changed(each, change, key) for each in value]
    return change(value) if isinstance(value, str) and key in FREE_TEXT else value


# ---- End of the harness
if __name__ == "__main__":
    sys.exit(run_command_line(job, control))

# While this digest fits the file, reprogen may replace or remove it: a7902ef37742a37e
