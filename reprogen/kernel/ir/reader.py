"""A kernel's TVMScript as a `Kernel`. What isn't understood becomes an opaque node."""

from __future__ import annotations

import ast
import functools
from collections.abc import Sequence
from dataclasses import replace

from ..text.syntax import (
    SCALAR_TYPE,
    Function,
    callee,
    declared,
    dotted,
    elements,
    functions_in,
    read_function,
)
from .buffers import DECLARERS, declared_buffer
from .changes import assigned_names, may_change, while_in_use
from .expr import (
    ONE,
    ZERO,
    Buffer,
    Expr,
    all_of,
    binary,
    load,
    make,
    opaque,
    pointer,
    scalar,
    size,
    variable,
)
from .scope import Scope, View, operation, whole
from .thread_ids import turn_ids_into_loops
from .tree import (
    Allocation,
    Assertion,
    Block,
    Branch,
    Kernel,
    Loop,
    Opaque,
    Order,
    Parameter,
    Repeat,
    Statement,
    Store,
    unused_name,
    with_changed_parts,
)

_ORDERS = {
    **dict.fromkeys(["grid", "range", "serial", "vectorized", "unroll"], Order.SERIAL),
    "parallel": Order.PARALLEL,
    "thread_binding": Order.THREADS,
}
_NO_EFFECT = {"reads", "writes", "sblock_attr", "func_attr", "assume"}
_JUMPS = {"ret", "thread_return", "break_loop", "continue_loop"}
_VARIABLE = "variable "
"""Before a name in a scope: that name can be assigned to."""
_DEEPEST_LET = 64  # a deeper one is stored, so that lets of lets stay within reach
# What a statement of a form that nobody foresaw can raise while it is taken apart.
_UNFORESEEN = (AttributeError, LookupError, RecursionError, TypeError, ValueError)


@functools.lru_cache(maxsize=256)
def read_kernel(text: str) -> Kernel:
    """`text` is a PrimFunc, or a module that has its helpers before it."""
    module = ast.parse(text)
    is_tirx = False
    for function in functions_in(module):
        is_tirx |= turn_ids_into_loops(function)
    *helpers, entry = map(read_function, functions_in(module))
    reader = _Reader(helpers)
    parameters, scope = reader.signature(entry)
    body = reader.body(entry.body, scope)
    if any(isinstance(node, ast.Assign) for node in module.body):
        body = (Opaque(opaque("constants in metadata")), *body)
    return Kernel(
        name=entry.node.name,
        parameters=parameters,
        sizes=entry.sizes,
        body=body,
        attributes=entry.attribute_names,
        on_threads=is_tirx or reader.has_met_threads,
        is_tirx=is_tirx,
    )


class _Reader:
    def __init__(self, helpers: list[Function]) -> None:
        self.helpers = {f"Module.{each.node.name}": each for each in helpers}
        self.taken: set[str] = set()
        self.loop_names: set[str] = set()
        self.has_met_threads = False

    def new_name(self, wanted: str) -> str:
        self.taken.add(name := unused_name(wanted, self.taken | self.loop_names))
        return name

    def new_scope(self, helpers: Sequence[str], loops: tuple[str, ...] = ()) -> Scope:
        calls = {name: functools.partial(self.returned_by, name) for name in helpers}
        return Scope({}, dict(calls), loops)

    def signature(self, function: Function) -> tuple[tuple[Parameter, ...], Scope]:
        scope = self.new_scope(list(self.helpers))
        self.taken.update(function.sizes, (param.name for param in function.params))
        scope.names.update({name: size(name) for name in function.sizes})
        for param in function.params:
            if param.shape is None:
                scope.names[param.name] = scalar(param.name, param.dtype)
        parameters = []
        for param in function.params:
            shape = None
            if param.shape is not None:
                shape = tuple(map(scope.read, param.shape))
                buffer = Buffer(param.name, param.dtype, shape, is_argument=True)
                scope.names[param.name] = whole(buffer)
            parameters.append(Parameter(param.name, param.dtype, shape))
        return tuple(parameters), scope

    def body(self, nodes: Sequence[ast.stmt], outer: Scope) -> tuple[Statement, ...]:
        scope, found = outer.inner(), list[Statement]()
        for number, node in enumerate(nodes):
            value, rest = getattr(node, "value", node), nodes[number + 1 :]
            try:
                # These two are written as statements, and hold all that follows them.
                if isinstance(value, ast.Call) and callee(value) == "launch_thread":
                    target = node.targets[0] if isinstance(node, ast.Assign) else None
                    return (*found, *self.threads(target, value, rest, scope))
                if isinstance(value, ast.Call) and callee(value) == "where":
                    test = scope.read(value.args[0])
                    return (*found, Branch(test, self.body(rest, scope)))
                found += self.statement(node, rest, scope)
            except _UNFORESEEN:
                found.append(_unread("a form that isn't foreseen", node, scope))
        return tuple(found)

    def statement(
        self, node: ast.stmt, rest: Sequence[ast.stmt], scope: Scope
    ) -> Sequence[Statement]:
        match node:
            case ast.For():
                return self.nest(node, scope)
            case ast.While(test, body):
                return [Repeat(scope.read(test), self.body(body, scope))]
            case ast.If(test, body, otherwise):
                bodies = self.body(body, scope), self.body(otherwise, scope)
                return [Branch(scope.read(test), *bodies)]
            case ast.With([ast.withitem(ast.Call() as call, target)], body):
                if callee(call) == "sblock":
                    return self.block(body, [], scope)
                if callee(call) == "launch_thread":
                    return self.threads(target, call, body, scope)
                return [*self.call(call, scope), *self.body(body, scope)]
            case ast.Assert(test):
                return [Assertion(scope.read(test))]
            case ast.Pass() | ast.Expr(ast.Constant()):
                return []
            case ast.Assign([target], value):
                if declared(node):
                    return []
                return self.assignment(target, value, rest, scope)
            case ast.AnnAssign():
                return self.declaration(node, rest, scope)
            case ast.Expr(ast.Call() as call):
                return self.call(call, scope)
        kind = type(node).__name__.lower()
        return [_unread(f"a statement of kind {kind}", node, scope)]

    def call(self, call: ast.Call, scope: Scope) -> Sequence[Statement]:
        name = callee(call)
        if name in _NO_EFFECT or _is_pragma(call) or _is_empty(call):
            return []
        if name in scope.helpers:
            arguments = [scope.view(arg) or scope.read(arg) for arg in call.args]
            helper = self.helpers[name]
            reads = any(isinstance(each, Expr) and each.buffers for each in arguments)
            if reads and assigned_names(helper.body):
                return [
                    _unread("an element passed to a helper that writes", call, scope)
                ]
            return self.body(helper.body, self.called(name, arguments, scope.loops))
        # It may write to an element or a region that it is given, as T.tile.copy does.
        regions = [arg.value for arg in call.args if isinstance(arg, ast.Subscript)]
        pointers = [each for region in regions for each in scope.pointers_in(region)]
        uses = [scope.read(call), *pointers]
        return [Opaque(opaque(dotted(call.func), uses), may_jump=name in _JUMPS)]

    # ---- Loops and blocks

    def loop(
        self, name: str, bounds: list[Expr], scope: Scope, order: Order
    ) -> tuple[list[Loop], Scope]:
        """`bounds` are those of a range. With one iteration, no loop is needed."""
        self.has_met_threads |= order is Order.THREADS
        if len(bounds) < 2:
            bounds = [ZERO, *bounds]
        start, stop, step = [*bounds, ONE][:3]
        extent = operation("ceildiv", [binary("-", stop, start), step])
        if extent is ONE and not start.buffers:
            inner = scope.inner()
            inner.names[name] = start
            return [], inner
        self.loop_names.add(new := unused_name(name, self.taken | set(scope.loops)))
        inner = scope.inner(new)
        inner.names[name] = binary("+", binary("*", variable(new), step), start)
        return [Loop(new, extent, order)], inner

    def nest(self, outermost: ast.For, scope: Scope) -> Sequence[Statement]:
        loops: list[Loop] = []
        doubts: list[Statement] = []
        body: Sequence[ast.stmt] = [outermost]
        while len(body) == 1 and isinstance(node := body[0], ast.For):
            call, kind = node.iter, callee(node.iter)
            if not isinstance(call, ast.Call) or kind not in _ORDERS:
                return [_unread(f"a loop over T.{kind}", outermost, scope)]
            for target, given in zip(elements(node.target), _ranges(call), strict=True):
                bounds = [scope.read(each) for each in given]
                if any(may_change(each, node.body, scope) for each in bounds):
                    # Whether a bound is read once or each time depends on the target.
                    doubts = [Opaque(opaque("a loop that writes to its own bounds"))]
                new, scope = self.loop(dotted(target), bounds, scope, _ORDERS[kind])
                loops += new
            body = node.body
        if (
            len(body) == 1
            and isinstance(body[0], ast.With)
            and _opens(body[0], "sblock")
        ):
            return [*doubts, *self.block(body[0].body, loops, scope)]
        return [*doubts, *_nested(loops, self.body(body, scope))]

    def threads(
        self,
        target: ast.expr | None,
        call: ast.Call,
        body: Sequence[ast.stmt],
        scope: Scope,
    ) -> Sequence[Statement]:
        name = dotted(target or call.args[0]).replace("?", "thread")
        loops, inner = self.loop(name, [scope.read(call.args[1])], scope, Order.THREADS)
        return _nested(loops, self.body(body, inner))

    def block(
        self, nodes: Sequence[ast.stmt], loops: list[Loop], outer: Scope
    ) -> Sequence[Statement]:
        """`loops` are around this block alone. Its T.init() goes before them if it can."""
        scope, rest = outer.inner(), list[ast.stmt]()
        spatial: list[Expr] = []
        reduced: list[tuple[Expr, Expr]] = []
        for node in nodes:
            if isinstance(node, ast.Assign) and callee(node.value).startswith("axis."):
                for name, value, extent in _axes(node, loops, outer):
                    scope.names[name] = value
                    spatial += [] if extent else [value]
                    reduced += [(value, extent)] if extent else []
            else:
                rest.append(node)

        def read(body: list[ast.stmt], is_init: bool = False) -> Sequence[Statement]:
            statements = self.body(body, scope)
            if not (spatial or reduced):
                return statements
            extents = tuple(extent for _, extent in reduced)
            return [Block(statements, () if _UNKNOWN in extents else extents, is_init)]

        inits = [s for s in rest if isinstance(s, ast.With) and _opens(s, "init")]
        if not inits:
            return _nested(loops, read(rest))
        head, tail = rest[: rest.index(inits[0])], rest[rest.index(inits[0]) + 1 :]
        start, update = read([*head, *inits[0].body], True), read([*head, *tail])
        counting = {name for value, _ in reduced for name in value.variables}
        counting &= set(scope.loops)
        kept = [loop for loop in loops if loop.name not in counting]
        others = [*spatial, *(loop.extent for loop in kept)]
        is_own = counting <= {loop.name for loop in loops}
        if is_own and not any(counting & each.variables for each in others):
            zeros = {variable(name): ZERO for name in counting}
            at_start = with_changed_parts(start, lambda part: zeros.get(part, part))
            return [*_nested(kept, at_start), *_nested(loops, update)]
        tests = [binary("==", variable(n), ZERO) for n in scope.loops if n in counting]
        return _nested(loops, (Branch(all_of(tests), tuple(start)), *update))

    # ---- Names

    def assignment(
        self, target: ast.expr, value: ast.expr, rest: Sequence[ast.stmt], scope: Scope
    ) -> Sequence[Statement]:
        name, kind = dotted(target), callee(value)
        if isinstance(target, ast.Subscript) or _VARIABLE + name in scope.names:
            place, stored = scope.read(target), scope.read(value)
            if place.op == "load":
                return [Store(place, stored)]
            return [Opaque(opaque("a store", [place, stored]))]
        if isinstance(value, ast.Call) and kind in DECLARERS:
            scope.names[name], made = declared_buffer(name, value, scope, self.new_name)
            return made
        if kind == "env_thread":
            return []
        first, scope.names[name] = self.let(name, scope.read(value), rest, scope)
        return first

    def declaration(
        self, node: ast.AnnAssign, rest: Sequence[ast.stmt], scope: Scope
    ) -> Sequence[Statement]:
        """``x: T.int32 = 0`` is a let, unless ``x = x + 1`` follows."""
        name, dtype = dotted(node.target), dotted(node.annotation).removeprefix("T.")
        scope.names.pop(_VARIABLE + name, None)
        varies = SCALAR_TYPE.fullmatch(dtype) and name in assigned_names(rest)
        if node.value and not varies:
            return self.assignment(node.target, node.value, rest, scope)
        place = load(buffer := Buffer(self.new_name(name), dtype, ()), [])
        first = [Store(place, scope.read(node.value))] if node.value else []
        scope.names[name] = scope.names[_VARIABLE + name] = place
        return [Allocation(buffer), *first]

    def let(
        self, name: str, value: Expr, rest: Sequence[ast.stmt], scope: Scope
    ) -> tuple[list[Statement], Expr]:
        """`value` itself, or a copy of it if what it reads may change while it is in use."""
        if value.op == "opaque":  # it takes effect here, even if it is never used
            return [Opaque(value)], value
        # The first test is the quick one, and nearly always settles it.
        changes = may_change(value, rest, scope) and may_change(
            value, while_in_use(name, rest), scope
        )
        if value.depth <= _DEEPEST_LET and not changes:
            return [], value
        place = load(copy := Buffer(self.new_name(name), value.dtype, ()), [])
        return [Allocation(copy), Store(place, value)], place

    def called(
        self, name: str, arguments: list[Expr | View], loops: tuple[str, ...] = ()
    ) -> Scope:
        """The scope of a helper's body, in which its parameters are these arguments."""
        scope = self.new_scope([each for each in self.helpers if each != name], loops)
        for param, given in zip(self.helpers[name].params, arguments, strict=True):
            if param.shape is not None and isinstance(given, View):
                for dim, extent in zip(param.shape, given.shape, strict=False):
                    if isinstance(dim, ast.Name):
                        scope.names.setdefault(dim.id, extent)
                given = given.reshaped(tuple(map(scope.read, param.shape)))
            scope.names[param.name] = given
        return scope

    def returned_by(self, name: str, arguments: list[Expr | View]) -> Expr:
        scope = self.called(name, arguments)
        *lets, last = self.helpers[name].body
        value = getattr(last, "value", None)
        if isinstance(value, ast.Call) and callee(value) == "ret":
            value = value.args[0]
        if value and not any(self.statement(let, [], scope) for let in lets):
            return scope.read(value)
        uses = [pointer(a.buffer) if isinstance(a, View) else a for a in arguments]
        return opaque("a helper that both writes and returns", uses)


_UNKNOWN = opaque("the extent of a loop further out")


def _unread(what: str, node: ast.AST, scope: Scope) -> Opaque:
    """For a statement that may do anything to the buffers that it names."""
    return Opaque(opaque(what, scope.pointers_in(node)), may_jump=True)


def _nested(loops: list[Loop], body: Sequence[Statement]) -> Sequence[Statement]:
    for loop in reversed(loops):
        body = [replace(loop, body=tuple(body))]
    return body


def _is_pragma(call: ast.Call) -> bool:
    texts = (str(getattr(node, "value", "")) for node in ast.walk(call))
    return callee(call) == "attr" and any(each.startswith("pragma_") for each in texts)


def _is_empty(call: ast.Call) -> bool:
    return callee(call) == "evaluate" and isinstance(call.args[0], ast.Constant)


def _opens(node: ast.With, kind: str) -> bool:
    return callee(node.items[0].context_expr) == kind


def _ranges(call: ast.Call) -> list[list[ast.expr]]:
    """For each loop that the call makes, the arguments of a `range`."""
    args = [arg for arg in call.args if not isinstance(getattr(arg, "value", 0), str)]
    if steps := [each.value for each in call.keywords if each.arg == "step"]:
        args = [ast.Constant(0), *args][-2:] + steps
    return [[arg] for arg in args] if callee(call) == "grid" else [args]


def _axes(
    node: ast.Assign, loops: list[Loop], scope: Scope
) -> list[tuple[str, Expr, Expr | None]]:
    """Each axis's name, its value, and its extent if it is a reduction axis."""
    assert isinstance(node.value, ast.Call)
    names = [dotted(target) for target in elements(node.targets[0])]
    first, bindings = node.value.args[:2]
    values = [scope.read(each) for each in elements(bindings)]
    if isinstance(first, ast.Constant) and isinstance(kinds := first.value, str):
        extents = {ZERO: ONE} | {variable(loop.name): loop.extent for loop in loops}
        return [
            (name, value, extents.get(value, _UNKNOWN) if kind == "R" else None)
            for name, value, kind in zip(names, values, kinds, strict=True)
        ]
    [value], (start, stop) = values, [ZERO, *map(scope.read, elements(first))][-2:]
    extent = binary("-", stop, start)
    if value.op != "var" and value.variables & set(scope.loops) and not value.buffers:
        # A split or fused binding: the declared domain says more than its formula.
        value = make("axis", value.dtype, [value, start, extent])
    return [(names[0], value, extent if callee(node.value) == "axis.reduce" else None)]
