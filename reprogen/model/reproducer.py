"""What a script holds."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from .analysis import Analysis
from .failure import Failure, failure_of
from .formulas import Dim, Sizes
from .result import Result
from .target import DEFAULT_TARGET, Target

PASS_AS_SCHEDULE = "pass"
"""The name of a stored schedule that only applies a TIR pass."""


@dataclass(frozen=True)
class Arg:
    """A tensor, or a scalar with its value if `shape` is None."""

    dtype: str
    shape: tuple[Dim, ...] | None
    value: Dim | float | None = None

    def __str__(self) -> str:
        if self.shape is None:
            return f"scalar {self.dtype} = {self.value}"
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True)
class Case:
    """One distinct way in which a kernel is called."""

    args: tuple[Arg, ...]
    calls: int
    outputs: tuple[int, ...] = ()
    """The arguments that the call site allocates, so that they hold nothing yet."""

    def __str__(self) -> str:
        return ", ".join(map(str, self.args))


@dataclass(frozen=True)
class Pair:
    """A Relax function and a PrimFunc that it calls."""

    model_name: str
    relax_func: str | None
    prim_func: str
    kernel: str
    """TVMScript, in the form that every supported TVM parses."""
    cases: tuple[Case, ...]
    variables: dict[str, str] = field(default_factory=dict, hash=False)
    bounds: tuple[str, ...] = ()
    """What the model declares of its variables, such as ``"n <= 4096"``."""
    scope: tuple[str, ...] = field(default=(), compare=False)
    """All of the Relax function's variables. Its kernels are sampled at the same values."""
    sources: tuple[str, ...] = field(default=(), repr=False)
    """The nodes or layers of an imported model that the kernel came from."""

    @property
    def calls(self) -> int:
        return sum(case.calls for case in self.cases)

    @property
    def label(self) -> str:
        return (
            f"{self.relax_func}_{self.prim_func}" if self.relax_func else self.prim_func
        )


@dataclass(frozen=True)
class StoredInputs:
    """An .npz archive: as lines of base64, or as a file beside the script."""

    npz: tuple[str, ...] | None = None
    file: str | None = None
    sha256: str | None = None
    """A private file has none: few values can be guessed from their digest."""

    @property
    def is_private(self) -> bool:
        return bool(self.file) and not self.sha256


@dataclass(frozen=True)
class RealCalls:
    """How often a captured program called the kernel in one way."""

    case: int
    sizes: Sizes = field(hash=False)
    calls: int


@dataclass(frozen=True)
class TvmVersions:
    tvm: str
    tvm_ffi: str


@dataclass(frozen=True)
class Fit:
    """The kernel that a stored script's job was written for. It may have been edited since."""

    checksum: int | None
    parameters: tuple[str, ...]


@dataclass(frozen=True)
class StoredCall:
    """A call of a module's function. Text names one of the script's arrays."""

    function: str
    inputs: list[Any]
    expected: list[Any]
    lowering: list[str]
    rtol: float
    spare: int
    checks_types: bool = False


@dataclass(frozen=True)
class StoredModule:
    """What a script holds besides the text, if that is of a Relax module."""

    constants: list[Any] = field(default_factory=list)
    dtypes: dict[str, str] = field(default_factory=dict)
    """Of the arrays whose type an .npz archive can't name."""
    call: StoredCall | None = None
    the_pass: str | None = None
    pass_target: str | None = None
    framework: str | None = None
    node: str | None = None
    weights: list[Any] = field(default_factory=list)
    node_inputs: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Script:
    """All that a script states. Its job follows from this.

    That of an operator or a pass has a `module`. Its pair then has the kind of the finding
    for a model, the operator or pass for a PrimFunc, the module's text, and no cases.
    """

    pair: Pair
    func_hash: str
    samples: tuple[Sizes, ...] = field(hash=False)
    target: Target = DEFAULT_TARGET
    schedule: str = "dlight"
    schedules: dict[str, str] = field(default_factory=dict, hash=False)
    tuned_at: dict[str, Sizes] = field(default_factory=dict, hash=False)
    """For a stored schedule that holds at one value of each variable: those values."""
    pass_context: dict[str, Any] = field(default_factory=dict, hash=False)
    """Arguments of TVM's PassContext, where they aren't the defaults."""
    tir_pipeline: str = "default"
    real_calls: tuple[RealCalls, ...] | None = None
    """None unless a program that was captured has run the kernel's module."""
    must_be_finite: bool = False
    """Whether a NaN or an infinity in an output fails the script."""
    reference: str | None = None
    inputs: StoredInputs | None = None
    recorded_tvm: TvmVersions | None = None
    """The TVM that it was captured or reduced under."""
    expected_failure: Failure | None = None
    module: StoredModule | None = field(default=None, hash=False)
    fit: Fit | None = field(default=None, compare=False)
    """None unless it was read from a file."""

    @property
    def inputs_file(self) -> str | None:
        return self.inputs.file if self.inputs else None

    @property
    def is_private(self) -> bool:
        """Whether it needs values that must not travel with it."""
        return bool(self.inputs and self.inputs.is_private)


@dataclass(frozen=True, kw_only=True)
class Reproducer(Script):
    """A kernel's script, with the analysis that its job is written from."""

    analysis: Analysis

    @property
    def limits(self) -> list[str]:
        """All that the dynamic variables must keep."""
        return [*self.pair.bounds, *self.analysis.limits]

    def recording(self, result: Result) -> Reproducer:
        """With the TVM of `result`, and its failure as the one to expect."""
        tvm, ffi = result.environment.tvm, result.environment.tvm_ffi
        versions = TvmVersions(tvm, ffi) if tvm and ffi else None
        return replace(self, recorded_tvm=versions, expected_failure=failure_of(result))


@dataclass(frozen=True)
class Omission:
    """Something in a model that gets no script."""

    relax_func: str | None
    name: str
    reason: str
    calls: int = 1
    failed: bool = False
    """True where there is a kernel, and extracting it went wrong."""

    def __str__(self) -> str:
        where = f"{self.relax_func}: " if self.relax_func else ""
        times = f" ({self.calls} calls)" if self.calls > 1 else ""
        return f"{where}{self.name}{times}: {self.reason}"
