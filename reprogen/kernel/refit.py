"""A script with the analysis of its kernel, which somebody may have edited."""

from __future__ import annotations

from dataclasses import fields, replace

from ..model.analysis import Analysis
from ..model.formulas import Dim, Sizes, evaluate
from ..model.reproducer import Arg, Case, Pair, Reproducer, Script
from .analysing import analyse, analyse_a_real_call
from .arguments import Passed, complete_arguments
from .inputs.sizes import fit, propose
from .inputs.supplied import NOTHING_SUPPLIED, Supplied
from .ir.expr import NAMED, Expr
from .ir.formulas import limits_within, variables_in
from .ir.reader import read_kernel
from .ir.tree import Kernel
from .text.digest import checksum, func_hash


def built_as_written(reproducer: Reproducer) -> Reproducer:
    """A TIRx kernel has a pipeline of its own, and is scheduled by hand."""
    if not read_kernel(reproducer.pair.kernel).is_tirx:
        return reproducer
    schedule, pipeline = reproducer.schedule, reproducer.tir_pipeline
    return replace(
        reproducer,
        schedule="none" if schedule == "dlight" else schedule,
        tir_pipeline="tirx" if pipeline == "default" else pipeline,
    )


def analysed(script: Script, supplied: Supplied = NOTHING_SUPPLIED) -> Reproducer:
    """With the analysis of its kernel and, if that was edited, arguments that fit it."""
    if was_edited(script) and not arguments_fit(script):
        return built_as_written(refitted(script, script.pair.kernel, supplied))
    analysis = analyse(script.pair, lambda _: script.samples, supplied)[1]
    needs_more = analysis.writes_collide or any(c.no_inputs for c in analysis.cases)
    if (
        needs_more and script.recorded_tvm and len(script.samples) == 1
    ):  # it was captured
        analysis = analyse_a_real_call(script.pair, script.samples, supplied)
    return built_as_written(_with_analysis(script, analysis))


def was_edited(script: Script) -> bool:
    """Whether its kernel is another than the one that its job was written for."""
    return bool(script.fit and script.fit.checksum != checksum(script.pair.kernel))


def _with_analysis(script: Script, analysis: Analysis) -> Reproducer:
    stated = {each.name: getattr(script, each.name) for each in fields(Script)}
    stated.update(func_hash=func_hash(script.pair.kernel), fit=None)
    return Reproducer(**stated, analysis=analysis)


def arguments_fit(reproducer: Script) -> bool:
    """Whether the kernel takes the arguments of each case, at each sample."""
    pair, tree = reproducer.pair, read_kernel(reproducer.pair.kernel)
    names = tree.names
    for case in pair.cases:
        if len(case.args) != len(names):
            return False
        given = dict(zip(names, case.args, strict=True))
        taken = _arguments(tree, given, dict(pair.variables))
        for sizes in reproducer.samples:
            try:
                if _concrete(taken, sizes) != _concrete(case.args, sizes):
                    return False
            except NameError:  # the kernel has a new variable
                return False
    return True


def refitted(
    old: Script, kernel: str, supplied: Supplied = NOTHING_SUPPLIED
) -> Reproducer:
    """`old` with another kernel, and the cases, samples and analysis that go with it.

    A parameter that is still there keeps its dynamic sizes, or its value.
    """
    pair = _refitted_pair(old, kernel)
    new_sizes = propose(list(pair.variables), len(old.samples))
    proposals = [
        {name: sizes.get(name, fresh[name]) for name in pair.variables}
        for sizes, fresh in zip(old.samples, new_sizes, strict=True)
    ]
    samples, analysis = analyse(
        pair, lambda limits: fit(proposals, (), pair.bounds, limits), supplied
    )
    tuned_at = {
        name: sizes
        for name, sizes in old.tuned_at.items()
        if sizes.keys() <= pair.variables.keys()
    }
    new = replace(old, pair=pair, samples=samples, tuned_at=tuned_at)
    return _with_analysis(new, analysis)


def _refitted_pair(old: Script, kernel: str) -> Pair:
    tree, variables = read_kernel(kernel), dict(old.pair.variables)
    names = tree.names
    old_names = old.fit.parameters if old.fit else read_kernel(old.pair.kernel).names
    cases: dict[tuple[Arg, ...], Case] = {}
    for case in old.pair.cases:
        args = _arguments(
            tree, dict(zip(old_names, case.args, strict=False)), variables
        )
        outputs = [old_names[index] for index in case.outputs]
        # With other parameters, the analysis finds the outputs by itself.
        same_parameters = set(old_names) == set(names)
        indices = tuple(map(names.index, outputs)) if same_parameters else ()
        earlier_calls = cases[args].calls if args in cases else 0
        cases[args] = Case(args, case.calls + earlier_calls, indices)
    used = {name: variables[name] for name in variables_in(cases.values(), variables)}
    return replace(
        old.pair,
        kernel=kernel,
        cases=tuple(cases.values()),
        variables=used,
        bounds=limits_within(old.pair.bounds, used),
    )


def _arguments(
    tree: Kernel, given: dict[str, Arg], variables: dict[str, str]
) -> tuple[Arg, ...]:
    """The sizes that the signature leaves open come from `given`, the rest from it."""
    open_sizes = {param.name for param in tree.parameters if param.shape is None}
    for param in tree.parameters:
        open_sizes.update(d.value for d in param.shape or () if d.op in NAMED)
    bound: set[str] = set()

    def size(dim: Expr, passed: Dim) -> Dim | None:
        if dim.op not in NAMED:
            return None if open_sizes.issuperset(dim.variables) else passed
        if dim.value in bound:
            return None
        bound.add(dim.value)
        return passed

    passed: list[Passed] = []
    for param in tree.parameters:
        arg = given.get(param.name)
        if arg and param.shape is None:
            passed.append(arg.value)
        elif arg and arg.shape and param.shape and len(arg.shape) == len(param.shape):
            passed.append(list(map(size, param.shape, arg.shape)))
        else:
            passed.append(None)
    return complete_arguments(tree, passed, variables, {})


def _concrete(args: tuple[Arg, ...], sizes: Sizes) -> list[tuple[str, object]]:
    return [
        (arg.dtype, arg.shape and [evaluate(dim, sizes) for dim in arg.shape])
        for arg in args
    ]
