"""A reproducer for an edited kernel, provided that the edit left it sound."""

from __future__ import annotations

import ast
import itertools
import random
import types
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..extract.cases import signature_pair
from ..harness.spec import broken_limits, evaluate
from ..kernel.analysis import analyse
from ..kernel.digest import func_hash
from ..kernel.flow import Access, Flow, flatten, loads_in
from ..kernel.syntax import entry_of, names_in, read_function
from ..model import Reproducer

_POINTS = 300
_ARITHMETIC = types.SimpleNamespace(
    min=min,
    max=max,
    abs=abs,
    Cast=lambda _, value: int(value),
    Select=lambda test, a, b: a if test else b,
    if_then_else=lambda test, a, b: a if test else b,
    And=lambda a, b: a and b,
    Or=lambda a, b: a or b,
    Div=lambda a, b: int(a / b),
    likely=bool,
)


def with_kernel(old: Reproducer, kernel: str) -> Reproducer:
    """`old` has one case and one sample. Arguments keep what they had, by name."""
    before, after = (
        read_function(entry_of(ast.parse(text))) for text in (old.pair.kernel, kernel)
    )
    [case], [sample] = old.pair.cases, old.samples
    known = {p.name: (p, arg) for p, arg in zip(before.params, case.args, strict=True)}
    passed: list[Any] = []
    for param in after.params:
        was, arg = known.get(param.name, (None, None))
        if not was or not arg:
            passed.append(None)
        elif param.shape is None or was.shape is None:
            passed.append(arg.value)
        else:  # a size that is still symbolic keeps its value
            sizes = zip(param.shape, arg.shape or (), strict=False)
            passed.append(
                [size if set(names_in(dim)) else None for dim, size in sizes]
                if len(param.shape) == len(was.shape)
                else None
            )
    pair = old.pair
    new = signature_pair(
        pair.model_name,
        pair.relax_func,
        pair.prim_func,
        kernel,
        passed,
        pair.variables,
        case.calls,
    )
    values = {name: sample[name] for name in new.variables}
    bounds = tuple(b for b in pair.bounds if b.split()[0] in values)
    given = frozenset(known) if old.inputs else frozenset()
    analysis = analyse(new, lambda _: [values], given)[1]
    return replace(
        old,
        pair=replace(new, bounds=bounds),
        samples=(values,),
        analysis=analysis,
        func_hash=func_hash(kernel),
    )


def only(old: Reproducer, case: int, sample: Mapping[str, int]) -> Reproducer:
    """`old` cut down to one call at one size."""
    used = {name: sample[name] for name in old.analysis["cases"][case]["variables"]}
    variables = {name: old.pair.variables[name] for name in used}
    bounds = tuple(b for b in old.pair.bounds if b.split()[0] in used)
    pair = replace(
        old.pair, cases=(old.pair.cases[case],), variables=variables, bounds=bounds
    )
    limits = [
        limit
        for limit in old.analysis["limits"]
        if set(names_in(ast.parse(limit))) <= set(used)
    ]
    return replace(
        old,
        pair=pair,
        samples=(used,),
        analysis=old.analysis
        | {"cases": [old.analysis["cases"][case]], "limits": limits},
    )


def is_sound(reproducer: Reproducer) -> bool:
    """No size is 0, no index leaves its buffer, and every buffer that is read was written."""
    [case], [sample], [facts] = (
        reproducer.pair.cases,
        reproducer.samples,
        reproducer.analysis["cases"],
    )
    sizes = [evaluate(dim, sample) for arg in case.args for dim in arg.shape or ()]
    if (
        "no_inputs" in facts
        or min(sizes, default=1) < 1
        or broken_limits(
            [*reproducer.pair.bounds, *reproducer.analysis["limits"]], sample
        )
    ):
        return False
    flow = flatten(read_function(entry_of(ast.parse(reproducer.pair.kernel))), case)
    written = set(flow.tensors) | flow.opaque
    for effect in flow.effects:
        if any(
            ast.unparse(load.value) not in written for load in loads_in(effect.value)
        ):
            return False
        written.add(effect.buffer or "")
    return all(_stays_inside(flow, access, sample) for access in flow.accesses)


def _stays_inside(flow: Flow, access: Access, sample: Mapping[str, int]) -> bool:
    """Tries the corners of the loops, and points between. An index from data is proved elsewhere."""
    if any(loads_in(access.index)):
        return True
    guards = [guard for guard in access.guards if not any(loads_in(guard))]
    index, extent, *tests = map(_compiled, [access.index, access.extent, *guards])
    names = set(names_in(access.index, access.extent, *guards))
    for loop in reversed(flow.ranges.values()):
        names |= set(names_in(loop.start, loop.extent)) if loop.name in names else set()
    loops = [
        (n, _compiled(loop.start), _compiled(loop.extent))
        for n, loop in flow.ranges.items()
        if n in names
    ]
    try:
        for fractions in _fractions(len(loops)):
            scope: dict[str, Any] = {"T": _ARITHMETIC, "min": min, "max": max, **sample}
            for (name, start, count), fraction in zip(loops, fractions, strict=True):
                steps = eval(count, scope)
                if steps < 1:
                    break
                scope[name] = eval(start, scope) + round(fraction * (steps - 1))
            else:
                if all(eval(test, scope) for test in tests) and not 0 <= eval(
                    index, scope
                ) < eval(extent, scope):
                    return False
    except (ArithmeticError, AttributeError, NameError, TypeError):
        return False
    return True


def _compiled(node: ast.expr) -> types.CodeType:
    class Load(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.Name:
            return ast.Name(name.id, ast.Load())

    return compile(
        ast.fix_missing_locations(ast.Expression(Load().visit(node))), "", "eval"
    )


def _fractions(count: int) -> Iterator[tuple[float, ...]]:
    yield from itertools.islice(itertools.product((0.0, 1.0), repeat=count), 1024)
    rng = random.Random(0)
    for _ in range(_POINTS if count else 0):
        yield tuple(rng.random() for _ in range(count))
