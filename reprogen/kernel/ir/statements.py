"""TVMScript's statements as a `Kernel`. Blocks, lets, views and helpers are resolved."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from dataclasses import replace

from ..numpy_form.spelling import free_name
from ..text.syntax import (
    ALLOCATORS,
    LOOPS,
    Function,
    buffer_param,
    callee,
    declared,
    dotted,
    elements,
    functions_in,
    read_function,
)
from .buffers import declared_buffer, matched_buffer
from .changes import assigned_names, may_change
from .expressions import Scope, View, checked_type, operation, whole
from .tree import (
    ONE,
    ZERO,
    Allocation,
    Branch,
    Buffer,
    Expr,
    Kernel,
    Loop,
    Repeat,
    Statement,
    Store,
    UntranslatableError,
    all_of,
    binary,
    load,
    scalar,
    variable,
    with_changed_parts,
)

_NO_EFFECT = {"reads", "writes", "sblock_attr", "func_attr", "assume"}
_VARIABLE = "variable "
"""Before a name in a scope: that name can be assigned to."""


def read_statements(text: str) -> Kernel:
    tree = ast.parse(text)
    if any(isinstance(node, ast.Assign) for node in tree.body):
        raise UntranslatableError("constants in metadata")
    *helpers, entry = map(read_function, functions_in(tree))
    return _Reader(helpers).kernel(entry)


class _Reader:
    def __init__(self, helpers: list[Function]) -> None:
        self.helpers = {f"Module.{each.node.name}": each for each in helpers}
        self.returning = {
            name: functools.partial(self.returned_by, each)
            for name, each in self.helpers.items()
        }
        self.taken: set[str] = set()
        self.loop_names: set[str] = set()

    def new_name(self, wanted: str) -> str:
        self.taken.add(name := free_name(wanted, self.taken | self.loop_names))
        return name

    def new_scope(self, loops: tuple[str, ...] = ()) -> Scope:
        return Scope(dict(self.returning), loops=loops)

    def kernel(self, function: Function) -> Kernel:
        scope = self.new_scope()
        names = {p.name: self.new_name(p.name) for p in function.params}
        scalars = {
            p.name: scalar(names[p.name], checked_type(p.dtype))
            for p in function.params
            if p.shape is None
        }
        scope.names.update(scalars)
        axes = {
            dim.id: (param.name, axis)
            for param in reversed(function.params)
            for axis, dim in enumerate(param.shape or [])
            if isinstance(dim, ast.Name) and dim.id not in scalars
        }
        sizes = {name: self.new_name(name) for name in sorted(axes)}
        scope.names.update({old: variable(new) for old, new in sizes.items()})
        buffers = {}
        for param in function.params:
            if param.shape is not None:
                shape = tuple(map(scope.read, param.shape))
                buffers[param.name] = Buffer(
                    names[param.name], checked_type(param.dtype), shape, True
                )
                scope.names[param.name] = whole(buffers[param.name])
        return Kernel(
            [buffers.get(p.name) or scalars[p.name] for p in function.params],
            {new: (buffers[axes[n][0]], axes[n][1]) for n, new in sizes.items()},
            self.body(function.body, scope),
        )

    def body(self, nodes: Sequence[ast.stmt], outer: Scope) -> tuple[Statement, ...]:
        scope, found = outer.inner(), list[Statement]()
        for number, node in enumerate(nodes):
            value, rest = getattr(node, "value", node), nodes[number + 1 :]
            if isinstance(value, ast.Call) and callee(value) == "launch_thread":
                target = node.targets[0] if isinstance(node, ast.Assign) else None
                return (*found, *self.threads(target, value, rest, scope))
            if isinstance(value, ast.Call) and callee(value) == "where":
                test = scope.read(value.args[0])
                return (*found, Branch(test, self.body(rest, scope)))
            found += self.statement(node, rest, scope)
        return tuple(found)

    def statement(
        self, node: ast.stmt, rest: Sequence[ast.stmt], scope: Scope
    ) -> Sequence[Statement]:
        if isinstance(node, ast.For):
            return self.nest(node, scope)
        if isinstance(node, ast.While):
            return [Repeat(scope.read(node.test), self.body(node.body, scope))]
        if isinstance(node, ast.If):
            first, test = self.held("test", scope.read(node.test), [node], scope)
            bodies = self.body(node.body, scope), self.body(node.orelse, scope)
            return [*first, Branch(test, *bodies)]
        if isinstance(node, ast.With) and len(node.items) == 1:
            call, target = node.items[0].context_expr, node.items[0].optional_vars
            if callee(call) == "sblock":
                return self.block(node, [], scope)
            if isinstance(call, ast.Call) and callee(call) == "launch_thread":
                return self.threads(target, call, node.body, scope)
            if _is_pragma(call):
                return self.body(node.body, scope)
            raise UntranslatableError(f"T.{callee(call)}")
        if isinstance(node, ast.Assert | ast.Pass) or declared(node):
            return []  # the inputs are chosen to keep every assertion
        if isinstance(node, ast.Assign):
            return self.assignment(node.targets[0], node.value, rest, scope)
        if isinstance(node, ast.AnnAssign):
            return self.declaration(node, rest, scope)
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            if helper := self.helpers.get(callee(call)):
                arguments = [scope.argument(arg) for arg in call.args]
                return self.body(helper.body, self.called(helper, arguments, scope))
            is_empty = ast.unparse(call) == "T.evaluate(0)"
            if callee(call) in _NO_EFFECT or _is_pragma(call) or is_empty:
                return []
            raise UntranslatableError(dotted(call.func))
        raise UntranslatableError(f"a statement of kind {type(node).__name__.lower()}")

    # ---- Loops and blocks

    def loop(
        self, name: str, bounds: list[Expr], scope: Scope, on_threads: bool
    ) -> tuple[list[Loop], Scope]:
        """`bounds` are those of a range. With one iteration, no loop is needed."""
        if len(bounds) < 2:
            bounds = [ZERO, *bounds]
        start, stop, step = [*bounds, ONE][:3]
        extent = operation("ceildiv", [binary("-", stop, start), step])
        if extent is ONE and not start.buffers:
            inner = scope.inner()
            inner.names[name] = start
            return [], inner
        self.loop_names.add(new := free_name(name, self.taken | set(scope.loops)))
        inner = scope.inner(new)
        inner.names[name] = binary("+", binary("*", variable(new), step), start)
        return [Loop(new, extent, on_threads=on_threads)], inner

    def nest(self, outermost: ast.For, scope: Scope) -> Sequence[Statement]:
        loops: list[Loop] = []
        body: Sequence[ast.stmt] = [outermost]
        while len(body) == 1 and isinstance(node := body[0], ast.For):
            call, kind = node.iter, callee(node.iter)
            if not isinstance(call, ast.Call) or kind not in LOOPS:
                raise UntranslatableError(f"a loop over T.{kind}")
            args = [a for a in call.args if not isinstance(getattr(a, "value", 0), str)]
            if steps := [each.value for each in call.keywords if each.arg == "step"]:
                args = [ast.Constant(0), *args][-2:] + steps
            each_loop = [[arg] for arg in args] if kind == "grid" else [args]
            for target, given in zip(elements(node.target), each_loop, strict=True):
                bounds = [scope.read(arg) for arg in given]
                if may_change(bounds, node.body, scope):
                    raise UntranslatableError("a loop that writes to its own bounds")
                on_threads = kind == "thread_binding"
                new, scope = self.loop(dotted(target), bounds, scope, on_threads)
                loops += new
            body = node.body
        if (
            len(body) == 1
            and isinstance(body[0], ast.With)
            and _opens(body[0], "sblock")
        ):
            return self.block(body[0], loops, scope)
        return _nested(loops, self.body(body, scope))

    def threads(
        self,
        target: ast.expr | None,
        call: ast.Call,
        body: Sequence[ast.stmt],
        scope: Scope,
    ) -> Sequence[Statement]:
        name, extent = dotted(target or call.args[0]), scope.read(call.args[1])
        loops, inner = self.loop(name.replace("?", "thread"), [extent], scope, True)
        return _nested(loops, self.body(body, inner))

    def block(
        self, node: ast.With, loops: list[Loop], outer: Scope
    ) -> Sequence[Statement]:
        """`loops` are around this block alone. Its T.init() goes before them if it can."""
        scope, rest = outer.inner(), list[ast.stmt]()
        spatial: list[Expr] = []
        reduced: list[Expr] = []
        for each in node.body:
            if isinstance(each, ast.Assign) and callee(each.value).startswith("axis."):
                for name, kind, binding in _axes(each):
                    scope.names[name] = value = outer.read(binding)
                    (reduced if kind == "R" else spatial).append(value)
            else:
                rest.append(each)
        inits = [s for s in rest if isinstance(s, ast.With) and _opens(s, "init")]
        if not inits:
            return _nested(loops, self.body(rest, scope))
        head, tail = rest[: rest.index(inits[0])], rest[rest.index(inits[0]) + 1 :]
        start = self.body([*head, *inits[0].body], scope)
        update = self.body([*head, *tail], scope)
        counting = set(scope.loops) & set().union(*(v.variables for v in reduced))
        others = [
            *spatial,
            *(loop.extent for loop in loops if loop.name not in counting),
        ]
        if counting <= {loop.name for loop in loops} and not any(
            counting & each.variables for each in others
        ):
            at_start = with_changed_parts(
                start,
                lambda e: ZERO if e.op == "var" and e.value in counting else e,
                {},
            )
            kept = [loop for loop in loops if loop.name not in counting]
            return [*_nested(kept, at_start), *_nested(loops, update)]
        tests = [operation("==", [variable(name), ZERO]) for name in sorted(counting)]
        return _nested(loops, (Branch(all_of(tests), start), *update))

    # ---- Names

    def assignment(
        self, target: ast.expr, value: ast.expr, rest: Sequence[ast.stmt], scope: Scope
    ) -> Sequence[Statement]:
        name, kind = dotted(target), callee(value)
        if isinstance(target, ast.Subscript) or _VARIABLE + name in scope.names:
            return [Store(scope.read(target), scope.read(value))]
        if isinstance(value, ast.Call) and kind in ALLOCATORS:
            scope.names[name], new = declared_buffer(name, value, scope, self.new_name)
            return [Allocation(new)] if new else []
        if isinstance(value, ast.Call) and kind == "match_buffer":
            param = buffer_param(name, value.args[1:], value.keywords)
            scope.names[name] = matched_buffer(value.args[0], param, scope)
            return []
        if kind == "env_thread":
            return []
        first, scope.names[name] = self.held(name, scope.read(value), rest, scope)
        return first

    def declaration(
        self, node: ast.AnnAssign, rest: Sequence[ast.stmt], scope: Scope
    ) -> Sequence[Statement]:
        """``x: T.int32 = 0`` is a let, unless ``x = x + 1`` follows."""
        name = dotted(node.target)
        scope.names.pop(_VARIABLE + name, None)
        if node.value and name not in assigned_names(rest):
            return self.assignment(node.target, node.value, rest, scope)
        dtype = checked_type(dotted(node.annotation).removeprefix("T."))
        buffer = Buffer(self.new_name(name), dtype, ())
        first = [Store(load(buffer, []), scope.read(node.value))] if node.value else []
        scope.names[name] = scope.names[_VARIABLE + name] = load(buffer, [])
        return [Allocation(buffer), *first]

    def held(
        self, name: str, value: Expr, during: Sequence[ast.stmt], scope: Scope
    ) -> tuple[list[Statement], Expr]:
        """`value` itself, or a copy of it if those statements may change what it reads."""
        if not may_change([value], during, scope):
            return [], value
        copy = Buffer(self.new_name(name), value.dtype, ())
        return [Allocation(copy), Store(load(copy, []), value)], load(copy, [])

    def called(
        self, helper: Function, arguments: list[Expr | View], caller: Scope | None
    ) -> Scope:
        scope = self.new_scope(caller.loops if caller else ())
        for param, given in zip(helper.params, arguments, strict=True):
            if param.shape is not None and isinstance(given, View):
                for dim, size in zip(param.shape, given.shape, strict=False):
                    if isinstance(dim, ast.Name):
                        scope.names.setdefault(dim.id, size)
                given = given.reshaped(tuple(map(scope.read, param.shape)))
            elif isinstance(given, Expr) and caller and given.buffers:
                if may_change([given], helper.body, None):
                    raise UntranslatableError(
                        "an element passed to a helper that writes"
                    )
            scope.names[param.name] = given
        return scope

    def returned_by(self, helper: Function, arguments: list[Expr | View]) -> Expr:
        scope = self.called(helper, arguments, None)
        *lets, last = helper.body
        value = getattr(last, "value", None)
        if isinstance(value, ast.Call) and callee(value) == "ret":
            value = value.args[0]
        if value is None or any(self.statement(let, [], scope) for let in lets):
            raise UntranslatableError("a helper that both writes and returns")
        return scope.read(value)


def _nested(loops: list[Loop], body: Sequence[Statement]) -> Sequence[Statement]:
    for loop in reversed(loops):
        body = [replace(loop, body=tuple(body))]
    return body


def _is_pragma(call: ast.expr) -> bool:
    return callee(call) == "attr" and "'pragma_" in ast.unparse(call)


def _opens(node: ast.With, kind: str) -> bool:
    return callee(node.items[0].context_expr) == kind


def _axes(node: ast.Assign) -> list[tuple[str, str, ast.expr]]:
    """Each axis's name, R or another letter, and its binding."""
    assert isinstance(node.value, ast.Call)
    names = [dotted(target) for target in elements(node.targets[0])]
    first, bindings = node.value.args[:2]
    if callee(node.value) == "axis.remap":
        kinds = str(getattr(first, "value", ""))
    else:
        kinds = "R" if callee(node.value) == "axis.reduce" else "S"
    return list(zip(names, kinds, elements(bindings), strict=True))
