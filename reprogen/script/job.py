"""What the templates need to write a kernel's job: its analysis, as pieces of Python."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass

from ..kernel.ir.reader import read_kernel
from ..kernel.numpy_form.precision import in_wide_types, wide_types, without_defaults
from ..kernel.numpy_form.spelling import exact_type
from ..kernel.text.digest import checksum
from ..kernel.text.syntax import expression, identifier, is_in_module
from ..model.analysis import EXACT, RANDOM, CaseAnalysis, PlannedRound, Role, Thinning
from ..model.draws import Choice, Draw, Fixed, Integers, Uniform
from ..model.reproducer import Case, Reproducer
from .carried import as_function

# A dynamic variable is a local of the job's functions, and must not hide one of these.
_TAKEN = re.compile(
    r"(np|max|min|dict|rng|count|uniform|choice|integers|Round|Sample|unpickled"
    r"|trial|sample|sizes|case|known|arguments|usual|draws|rtol|ROLES|INPUT_ARGS)_*"
)
_NAME = re.compile(r"(?<![\w.'\"])[^\W\d]\w*")


def local_name(variable: str) -> str:
    return f"{variable}_" if _TAKEN.fullmatch(variable) else variable


@dataclass(frozen=True)
class WrittenRound:
    name: str
    rtol: str
    draws: dict[str, str]
    """For the inputs that it doesn't draw as the random round does."""


class WrittenCase:
    """One call of INPUT_ARGS."""

    def __init__(self, reproducer: Reproducer, case: Case, facts: CaseAnalysis) -> None:
        self.facts, self.supplied = facts, reproducer.analysis.supplied
        self.variables = {name: local_name(name) for name in reproducer.pair.variables}
        self.roles = {
            fill.name: (Role.IN if fill.role is Role.DISTINCT else fill.role).value
            for fill in facts.fill
        }
        self.usual = self._draws(facts.round(RANDOM))
        self.rounds = [self._round(each) for each in facts.rounds]
        passed = [part for arg in case.args for part in (*(arg.shape or ()), arg.value)]
        self.formulas = {
            each: self.code(each)
            for each in passed
            if isinstance(each, str) and each not in self.variables
        }
        """The sizes and scalars that INPUT_ARGS spells as formulas."""

    @property
    def thinned(self) -> Thinning | None:
        thinned = self.facts.thinned
        return thinned if thinned and thinned.argument not in self.supplied else None

    def code(self, formula: object) -> str:
        if formula == float("inf"):
            return "np.inf"
        return _python(formula, self.variables)

    def _round(self, planned: PlannedRound) -> WrittenRound:
        rtols = planned.rtols
        if self.supplied and planned.name == EXACT:  # whose values are then not exact
            rtols = self.facts.round(RANDOM).rtols
        each = {name: self.code(rtol) for name, rtol in rtols.items()}
        distinct = set(each.values()) or {"0"}
        rtol = "{" + ", ".join(f"{name!r}: {code}" for name, code in each.items()) + "}"
        draws = self._draws(planned)
        own = {
            name: draw for name, draw in draws.items() if self.usual.get(name) != draw
        }
        return WrittenRound(
            planned.name, rtol if len(distinct) > 1 else distinct.pop(), own
        )

    def _draws(self, planned: PlannedRound) -> dict[str, str]:
        drawn = planned.draws.items()
        return {
            name: self._draw(each) for name, each in drawn if name not in self.supplied
        }

    def _draw(self, draw: Draw) -> str:
        """In the words of harness/inputs.py."""
        match draw:
            case Fixed(value):
                return repr(value)
            case Uniform(low, high):
                return f"uniform({self.code(low)}, {self.code(high)})"
            case Integers(low, high, dtype):
                return f"integers({self.code(low)}, {self.code(high)}, {dtype!r})"
            case Choice(weights=weights):
                listed = (
                    f", weights=[{', '.join(map(self.code, weights))}]"
                    if weights
                    else ""
                )
                return f"choice({self._with_numpy(draw.listed)}{listed})"
        return f"lambda rng, count: {self._with_numpy(str(draw))}"

    def _with_numpy(self, source: str) -> str:
        names = {"RNG": "rng", "COUNT": "count", **self.variables, "np": "np"}
        renamed = _NAME.sub(lambda word: names.get(word[0], word[0]), source)
        return ast.unparse(expression(renamed))


class WrittenJob:
    def __init__(self, reproducer: Reproducer) -> None:
        self.script, self.analysis = reproducer, reproducer.analysis
        pair = reproducer.pair
        facts = zip(pair.cases, self.analysis.cases, strict=True)
        self.cases = [WrittenCase(reproducer, case, each) for case, each in facts]
        self.variables = self.cases[0].variables
        self.checksum = checksum(pair.kernel)

    @property
    def in_module(self) -> bool:
        return is_in_module(ast.parse(self.script.pair.kernel))

    @property
    def may_be_on_threads_in_vain(self) -> bool:
        """If a captured program built GPU threads for a CPU, that is its fault."""
        return not (self.script.target.is_cpu and self.script.recorded_tvm)

    @property
    def limits(self) -> dict[str, str]:
        """Each as it reads, and as code."""
        may_be_zero = self.analysis.may_be_zero
        positive = [f"{name} > 0" for name in self.variables if name not in may_be_zero]
        limits = [*self.script.limits, *positive]
        return {limit: _python(limit, self.variables) for limit in limits}

    @property
    def uses_own_outputs(self) -> bool:
        """Whether the kernel as written is ever run for its outputs."""
        is_needed = self.analysis.sensitive or not self.script.reference
        return is_needed and not self.analysis.no_reference

    @property
    def watches_branches(self) -> bool:
        return (
            self.uses_own_outputs
            and self.analysis.branches
            and not self.script.reference
        )

    @property
    def narrow_types(self) -> dict[str, tuple[str, str]]:
        """The reference's keyword arguments: each with its own type, and its wide one."""
        if not self.analysis.sensitive:
            return {}
        types = wide_types(str(self.analysis.numpy_kernel))
        return {name: (exact_type(name), wide) for name, wide in types.items()}

    def reference(self, docstring: str) -> str:
        source = str(self.analysis.numpy_kernel)
        if self.analysis.sensitive:  # a second look runs it in the kernel's own types
            function = without_defaults(source)
        else:
            function = wide_reference(self.script)
        if self.watches_branches:
            function.args.kwonlyargs.append(ast.arg("np"))
            function.args.kw_defaults.append(None)
        function.body.insert(0, ast.Expr(ast.Constant(docstring)))
        return ast.unparse(function)

    @property
    def schedules(self) -> dict[str, tuple[str, str]]:
        """For each stored one, the name of its function and that function."""
        found: dict[str, tuple[str, str]] = {}
        for number, (name, source) in enumerate(self.script.schedules.items(), 1):
            function = identifier(f"schedule_{name}")
            if any(function == taken for taken, _ in found.values()):
                function = f"schedule{number}"
            found[name] = function, as_function(source, "schedule", function)
        return found


def wide_reference(reproducer: Reproducer) -> ast.FunctionDef:
    """The NumPy form, for arguments whose floats have been widened."""
    analysis, parameters = (
        reproducer.analysis,
        read_kernel(reproducer.pair.kernel).parameters,
    )
    tensors = {
        number
        for number, each in enumerate(parameters)
        if each.shape is not None and "float" in each.dtype
    }
    return in_wide_types(str(analysis.numpy_kernel), str(analysis.promote), tensors)


def _python(formula: object, variables: dict[str, str]) -> str:
    """A formula may be from a stranger's script. Only arithmetic on sizes gets through."""
    if not isinstance(formula, str):
        return repr(formula)
    tree = expression(formula.strip())
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in variables:
            node.id = variables[node.id]
        elif isinstance(node, ast.Attribute) or getattr(node, "id", "min") not in (
            "min",
            "max",
        ):
            raise ValueError(f"{formula!r} is no formula of sizes")
    return ast.unparse(tree)
