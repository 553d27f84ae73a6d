"""A kernel's statements to a `Flow`.

Block axes, ``let`` names and the kernel's size variables are substituted away, so every
expression is in loop variables, buffer loads and the call site's own variables.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...model.reproducer import Case
from ..arguments import bind_sizes
from ..text.syntax import (
    ALLOCATORS,
    LOOPS,
    SCALAR_TYPE,
    UNKNOWN,
    Function,
    Param,
    buffer_param,
    callee,
    declared,
    dotted,
    elements,
    expression,
    names_in,
)
from .flow import Access, Context, Effect, Flow, Loop, loads_in

_DECLARATIONS = {"reads", "writes", "sblock_attr", "func_attr"}
_INTEGER = re.compile(r"u?int\d+")
_LARGEST_LET = 200  # nodes


def flatten(function: Function, case: Case) -> Flow:
    # A size that no shape binds is an offset or a stride: unknown, and nobody's variable.
    scope = {size: expression(UNKNOWN) for size in function.sizes}
    scope.update(bind_sizes(function, case))
    params = [
        p if a.shape is None else replace(p, shape=[expression(dim) for dim in a.shape])
        for p, a in zip(function.params, case.args, strict=True)
    ]
    flow = Flow(params)
    flow.buffers.update(flow.tensors)
    _Flattener(flow, function).block(function.body, scope, Context())
    for effect in flow.effects:
        for node in filter(None, (effect.value, effect.target)):
            flow.accesses += _accesses(flow, effect, node, effect.context.guards)
    return flow


def _accesses(
    flow: Flow, effect: Effect, node: ast.AST, guards: tuple[ast.expr, ...]
) -> Iterator[Access]:
    if isinstance(node, ast.Subscript) and (name := dotted(node.value)) in flow.buffers:
        for index, extent in zip(
            elements(node.slice), flow.buffers[name].shape or [], strict=False
        ):
            yield Access(
                name, index, extent, guards, effect.context, node is effect.target
            )
    if isinstance(node, ast.Call) and callee(node) in ("if_then_else", "Select"):
        yield from _accesses(flow, effect, node.args[0], guards)
        for branch, test in zip(node.args[1:], _either_way(node.args[0]), strict=False):
            yield from _accesses(flow, effect, branch, (*guards, test))
    else:
        for child in ast.iter_child_nodes(node):
            yield from _accesses(flow, effect, child, guards)


def _either_way(test: ast.expr) -> tuple[ast.expr, ast.expr]:
    return test, ast.UnaryOp(ast.Not(), test)


Scope = dict[str, ast.expr]


class _Flattener:
    def __init__(self, flow: Flow, function: Function) -> None:
        self.flow = flow
        self.context = Context()
        """Of the statement that is being read."""
        # ``x: T.int32 = 0`` followed by ``x = x + 1`` is a buffer of one element.
        statements = [n for n in ast.walk(function.node) if isinstance(n, ast.stmt)]
        typed = {dotted(s.target) for s in statements if isinstance(s, ast.AnnAssign)}
        self.mutable = typed & {
            dotted(s.targets[0]) for s in statements if isinstance(s, ast.Assign)
        }

    def resolve(self, node: ast.expr, scope: Scope) -> ast.expr:
        """A copy of `node` with names substituted and ``T.int64(4)`` written as 4."""
        if isinstance(node, ast.Constant):
            return node
        if isinstance(node, ast.Name):
            if node.id in self.flow.buffers and node.id not in scope:
                self.flow.opaque.add(node.id)
            return scope.get(node.id, node)
        if isinstance(node, ast.Subscript):
            return ast.Subscript(
                node.value, self.resolve(node.slice, scope), ast.Load()
            )
        if isinstance(node, ast.Call):
            name = callee(node)
            if _INTEGER.fullmatch(name) and len(node.args) == 1:
                return self.resolve(node.args[0], scope)
            table = node.keywords[0].value if node.keywords else None
            if name == "Let" and isinstance(table, ast.Dict):
                pairs = zip(table.keys, table.values, strict=True)
                inner = {
                    dotted(key): self.let(dotted(key), self.resolve(value, scope))
                    for key, value in pairs
                    if key
                }
                return self.resolve(node.args[0], scope | inner)
            if (owner := dotted(node.func).partition(".")[0]) in self.flow.buffers:
                self.flow.opaque.add(owner)  # as in A.access_ptr("r")
            args = [self.resolve(arg, scope) for arg in node.args]
            if name == "address_of":
                self.flow.opaque.update(
                    dotted(load.value) for load in loads_in(args[0])
                )
            return ast.Call(node.func, args, [])
        fields: dict[str, Any] = {
            key: (
                [self._field(v, scope) for v in value]
                if isinstance(value, list)
                else self._field(value, scope)
            )
            for key, value in ast.iter_fields(node)
        }
        return type(node)(**fields)

    def _field(self, value: object, scope: Scope) -> object:
        return self.resolve(value, scope) if isinstance(value, ast.expr) else value

    def new_range(
        self, name: str, start: ast.expr, extent: ast.expr, scope: Scope
    ) -> Loop:
        loop = Loop(f"{name}@{len(self.flow.ranges)}", start, extent)
        self.flow.ranges[loop.name] = loop
        scope[name] = ast.Name(loop.name)
        return loop

    def block(self, statements: list[ast.stmt], outer: Scope, context: Context) -> None:
        scope = dict(outer)
        for statement in statements:
            self.context = context
            if isinstance(statement, ast.For):
                self.loop(statement, dict(scope), context)
            elif isinstance(statement, ast.While):
                self.repeat(statement, dict(scope), context)
            elif isinstance(statement, ast.Assert):
                test = self.resolve(statement.test, scope)
                self.flow.effects.append(Effect(None, test, context, is_assertion=True))
            elif isinstance(statement, ast.If):
                test = self.resolve(statement.test, scope)
                self.flow.effects.append(Effect(None, test, context))
                for body, guard in zip(
                    (statement.body, statement.orelse), _either_way(test), strict=True
                ):
                    self.block(
                        body, scope, replace(context, guards=(*context.guards, guard))
                    )
            elif isinstance(statement, ast.With):
                self.within(statement, dict(scope), context)
            elif isinstance(statement, ast.Assign) and not declared(statement):
                context = self.assign(
                    statement.targets[0], statement.value, scope, context
                )
            elif isinstance(statement, ast.AnnAssign):
                name, dtype = dotted(statement.target), dotted(statement.annotation)[2:]
                if name in self.mutable and SCALAR_TYPE.fullmatch(dtype):
                    self.flow.buffers[name] = Param(name, dtype, [], [])
                    scope[name] = expression(f"{name}[()]")
                if value := statement.value:
                    context = self.assign(statement.target, value, scope, context)
            elif isinstance(statement, ast.Expr | ast.Return) and statement.value:
                if callee(statement.value) == "where":
                    context = replace(context, predicated=True)
                elif callee(statement.value) not in _DECLARATIONS:
                    self.note_regions(statement.value)
                    value = self.resolve(statement.value, scope)
                    self.flow.effects.append(Effect(None, value, context))
            elif not isinstance(statement, ast.Pass) and not declared(statement):
                self.flow.unknown = True
                self.flow.opaque.update(self.flow.buffers.keys() & names_in(statement))

    def note_regions(self, call: ast.expr) -> None:
        """A call such as ``T.cta.copy(B[0:32], A[0:32])`` may write to what it is given."""
        name = callee(call)
        if (
            isinstance(call, ast.Call)
            and "." in name
            and not name.startswith("Module.")
        ):
            given = {dotted(a.value) for a in call.args if isinstance(a, ast.Subscript)}
            self.flow.opaque.update(given & self.flow.buffers.keys())

    def repeat(self, statement: ast.While, scope: Scope, context: Context) -> None:
        """A loop of unknown length."""
        loop = self.new_range("while", *_span([]), scope)
        test = self.resolve(statement.test, scope)
        context = replace(context, loops=(*context.loops, loop))
        self.flow.effects.append(Effect(None, test, context))
        inside = replace(
            context,
            guards=(*context.guards, test),
            while_tests=(*context.while_tests, test),
        )
        self.block(statement.body, scope, inside)

    def let(self, name: str, value: ast.expr) -> ast.expr:
        """A large value is stored, not substituted: lets that use lets would multiply."""
        if sum(1 for _ in ast.walk(value)) <= _LARGEST_LET:
            return value
        slot = ast.Name(f"{name}@let{len(self.flow.effects)}")
        load = ast.Subscript(slot, ast.Tuple([], ast.Load()), ast.Load())
        self.flow.effects.append(Effect(load, value, self.context))
        return load

    def within(self, statement: ast.With, scope: Scope, context: Context) -> None:
        for item in statement.items:
            kind = callee(item.context_expr)
            if kind == "init":
                context = replace(context, init=True)
            elif kind == "sblock":
                context = replace(context, reduce_axes=())
            elif item.optional_vars:
                context = self.assign(
                    item.optional_vars, item.context_expr, scope, context
                )
        self.block(statement.body, scope, context)

    def loop(self, statement: ast.For, scope: Scope, context: Context) -> None:
        call, kind = statement.iter, callee(statement.iter)
        args = (
            [self.resolve(a, scope) for a in call.args]
            if isinstance(call, ast.Call)
            else []
        )
        args = [a for a in args if not isinstance(getattr(a, "value", None), str)]
        spans = [_span([arg]) for arg in args] if kind == "grid" else [_span(args)]
        if kind not in LOOPS:
            self.flow.unknown = True
            spans = [(expression(UNKNOWN),) * 2] * len(elements(statement.target))
        for arg in args:
            if any(loads_in(arg)):
                self.flow.effects.append(Effect(None, arg, context))
        pairs = zip(elements(statement.target), spans, strict=False)
        loops = [self.new_range(dotted(target), *span, scope) for target, span in pairs]
        parallel = context.parallel or kind in ("thread_binding", "parallel")
        self.block(
            statement.body,
            scope,
            replace(context, loops=(*context.loops, *loops), parallel=parallel),
        )

    def assign(
        self, target: ast.expr, value: ast.expr, scope: Scope, context: Context
    ) -> Context:
        name, kind = dotted(target), callee(value)
        if isinstance(target, ast.Subscript) or (
            name in self.mutable and name in self.flow.buffers
        ):
            store = self.resolve(target, scope)
            if isinstance(store, ast.Subscript):
                self.flow.effects.append(
                    Effect(store, self.resolve(value, scope), context)
                )
        elif isinstance(value, ast.Call) and kind.startswith("axis."):
            return self.axes(elements(target), value, scope, context)
        elif isinstance(value, ast.Call) and (
            kind in ALLOCATORS or kind == "match_buffer"
        ):
            views = [k.value for k in value.keywords if k.arg == "data"]
            args = value.args
            if kind == "match_buffer":  # its first argument is what it views
                views, args = [*views, *args[:1]], args[1:]
            self.flow.opaque.update(set(names_in(*views)) & set(self.flow.buffers))
            param = buffer_param(name, args, value.keywords)
            shape = [self.resolve(dim, scope) for dim in param.shape or []]
            self.flow.buffers[name] = replace(param, shape=shape)
            scope.pop(name, None)
        elif isinstance(value, ast.Call) and kind == "launch_thread":
            loop = self.new_range(
                name, ast.Constant(0), self.resolve(value.args[1], scope), scope
            )
            return replace(context, loops=(*context.loops, loop), parallel=True)
        else:
            scope[name] = self.let(name, self.resolve(value, scope))
        return context

    def axes(
        self, targets: list[ast.expr], call: ast.Call, scope: Scope, context: Context
    ) -> Context:
        args = [self.resolve(arg, scope) for arg in call.args]
        reduced = list(context.reduce_axes)
        if callee(call) == "axis.remap":
            kinds = str(getattr(args[0], "value", ""))
            for target, kind, binding in zip(
                targets, kinds, elements(args[1]), strict=False
            ):
                scope[dotted(target)] = binding
                if kind == "R" and (loop := self.flow.ranges.get(dotted(binding))):
                    reduced.append(loop.extent)
        else:
            start, extent = _span(elements(args[0]))
            looped = any(name in self.flow.ranges for name in names_in(args[1]))
            if (
                looped
                and not isinstance(args[1], ast.Name)
                and not any(loads_in(args[1]))
            ):
                # A split or fused binding: the declared domain says more than its formula.
                self.new_range(dotted(targets[0]), start, extent, scope)
            else:
                scope[dotted(targets[0])] = args[1]
            if callee(call) == "axis.reduce":
                reduced.append(extent)
        return replace(
            context, reduce_axes=tuple(reduced), parallel=True, in_block=True
        )


def _span(args: list[ast.expr]) -> tuple[ast.expr, ast.expr]:
    """Start and extent, from ``(stop,)`` or ``(start, stop)``."""
    if len(args) > 1:
        return args[0], ast.BinOp(args[1], ast.Sub(), args[0])
    return ast.Constant(0), args[0] if args else expression(UNKNOWN)
