"""Planned steps as the lines of a Python function."""

from __future__ import annotations

import math
import re
import string
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence

from ..ir.dtypes import is_float, type_range
from ..ir.expr import Buffer, Expr, all_of, binary, constant, factors_of, make
from ..ir.tree import Allocation, Kernel, unused_name
from .arrays import Arrays, spread, tidy
from .loops import REDUCERS, Assignment, Axes, Control, Step, is_contraction
from .lowering import UntranslatableError
from .spelling import OPERATIONS, exact_type, identifier, working_type


def write_function(
    kernel: Kernel, steps: Sequence[Step], wide: str, kept: Container[str]
) -> str:
    names = [identifier(name) for name in kernel.names]
    lines = _Writer(steps, {*names, *map(identifier, kernel.sizes)}).body(steps)
    words = set(re.findall(r"(?<![\w.\"])\w+", "\n".join(lines)))
    head = [
        f"{identifier(name)} = {_axis_with(kernel, name)}"
        for name in kernel.sizes
        if identifier(name) in words
    ]
    for name, (_, dtype, shape) in zip(names, kernel.parameters, strict=True):
        if shape is None and is_float(dtype):
            head.append(f"{name} = {working_type(dtype)}({exact_type(dtype)}({name}))")
            words.add(working_type(dtype))
    types = sorted(w for w in words if re.fullmatch(r"b?float(16|32|8_e\w+)", w))
    defaults = [f"{t}={exact_type(t if t in kept else wide)}" for t in types]
    names += ["*", *defaults] if types else []
    imports = ["import math"] if "math" in words else []
    body = "".join(f"    {line}\n" for line in [*imports, *head, *lines] or ["pass"])
    return f"def reference({', '.join(names)}):\n{body}"


def _axis_with(kernel: Kernel, size: str) -> str:
    """The first axis of an argument that has this size."""
    for parameter in kernel.parameters:
        for axis, extent in enumerate(parameter.shape or ()):
            if extent.op == "size" and extent.value == size:
                return f"{identifier(parameter.name)}.shape[{axis}]"
    raise UntranslatableError(f"{size}, whose value it can't tell")


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Control):
            yield from all_steps(step.body)


class _Writer:
    def __init__(self, steps: Sequence[Step], taken: set[str]) -> None:
        self.taken, self.stores = taken, Counter[Buffer]()
        for step in all_steps(steps):
            if isinstance(step, Assignment):
                self.stores[step.target.value] += 1
                taken.update(step.axes)
            else:
                taken.add(step.name if isinstance(step, Control) else step.buffer.name)
        self.lines: list[str] = []
        self.temporaries: set[str] = set()
        self.defined: set[Buffer] = set()
        self.grid = ""
        """The line that last made arrays of indices, while those still hold."""

    def body(self, steps: Sequence[Step]) -> list[str]:
        outer, self.lines, self.grid = self.lines, [], ""
        allocated = {step.buffer for step in steps if isinstance(step, Allocation)}
        defined = {
            step.target.value
            for step in steps
            if isinstance(step, Assignment)
            and step.target.value in allocated
            and self.stores[step.target.value] == 1
            and _fills_its_buffer(step)
        }
        self.defined |= defined
        for step in steps:
            self.temporaries = set()
            if isinstance(step, Assignment):
                self.assignment(step, step.target.value in defined)
            elif isinstance(step, Control):
                self.control(step)
            elif step.buffer not in defined:
                self.allocation(step.buffer)
        lines, self.lines, self.grid = self.lines, outer, ""
        return lines

    def define(self, text: str) -> str:
        self.temporaries.add(name := unused_name("t", self.taken | self.temporaries))
        self.lines.append(f"{name} = {text}")
        return name

    def written(
        self,
        axes: Axes,
        roots: Sequence[Expr],
        masked: bool,
        write: Callable[[Arrays], str],
    ) -> str:
        """The text that `write` makes. The lines that it relies on come first."""
        start, arrays = len(self.lines), Arrays(axes, roots, self.define, masked)
        text = tidy(write(arrays))
        if arrays.needs_grid and (grid := arrays.grid()) != self.grid:
            self.lines.insert(start, grid)
            self.grid = "" if any(size.buffers for size in axes.values()) else grid
        return text

    def plain(self, expr: Expr) -> str:
        """Of an expression without axes, on one line."""
        return tidy(Arrays({}, [], self.define).text(expr))

    def allocation(self, buffer: Buffer) -> None:
        shape = tidy(f"({''.join(f'{self.plain(size)}, ' for size in buffer.shape)})")
        blank = "np.nan" if is_float(buffer.dtype) else 0
        dtype = working_type(buffer.dtype)
        self.lines.append(f"{buffer.name} = np.full({shape}, {blank}, {dtype})")

    def control(self, step: Control) -> None:
        header = step.keyword
        if step.expression and step.keyword == "for":
            header += f" {step.name} in range({self.plain(step.expression)})"
        elif step.expression:
            header += f" {self.plain(step.expression)}"
        body = self.body(step.body) or ["pass"]
        self.lines += [f"{header}:", *(f"    {line}" for line in body)]

    def assignment(self, step: Assignment, defines: bool) -> None:
        kept = {n: size for n, size in step.axes.items() if n in step.target.variables}
        masks = [m for m in step.masks if not m.variables & (step.axes.keys() - kept)]
        sliced = Arrays(kept, [step.target], str, bool(masks)).sliced(step.target)
        axes = {name: kept[name] for name in sliced[1]} if sliced else kept
        value = self.value(step, axes, bool(masks))
        if defines:
            source = step.value
            while source.op in ("cast", "reinterpret"):  # NumPy may make no copy
                source = source.args[0]
            is_view = source.op == "load" and not step.reducer
            # A buffer that one step defines is never written again.
            may_change = (
                is_view
                and self.stores[source.value] > 0
                and source.value not in self.defined
            )
            copy = tidy(f"({value}).copy()") if may_change else value
            self.lines.append(f"{step.target.value.name} = {copy}")
        elif masks:
            self.masked_store(step.target, value, axes, all_of(masks), bool(sliced))
        else:
            self.lines.append(f"{self.target(step.target, axes)} = {value}")

    def target(self, target: Expr, axes: Axes) -> str:
        if sliced := Arrays(axes, [], self.define).sliced(target):
            return tidy(sliced[0] if sliced[0].endswith("]") else f"{sliced[0]}[...]")
        return self.written(axes, [target], False, lambda arrays: arrays.text(target))

    def masked_store(
        self, target: Expr, value: str, axes: Axes, mask: Expr, sliced: bool
    ) -> None:
        if sliced:
            test = self.written(axes, [mask], True, lambda arrays: arrays.text(mask))
            place = self.target(target, axes)
            self.lines.append(f"{place} = np.where({test}, {value}, {place})")
            return
        parts = [mask, *target.args]
        listed = self.written(
            axes, parts, True, lambda a: f"[{', '.join(map(a.text, parts))}]"
        )
        mask_name, at, new, index = (
            unused_name(name, self.taken) for name in ("mask", "at", "value", "index")
        )
        self.lines += [
            f"{mask_name}, *{at}, {new} = np.broadcast_arrays({listed[1:-1]}, {value})",
            f"{target.value.name}[tuple({index}[{mask_name}] for {index} in {at})]"
            f" = {new}[{mask_name}]",
        ]

    def value(self, step: Assignment, axes: Axes, masked: bool) -> str:
        reduced = {n: size for n, size in step.axes.items() if n not in axes}
        if not step.reducer or not reduced:
            value = step.value
            if step.reducer:
                value = binary(step.reducer, step.initial or step.target, value)
            return self.written(
                axes, [value], masked, lambda arrays: arrays.text(value)
            )
        total = self.reduction(step, step.reducer, axes, reduced)
        start = step.initial or step.target
        if start.equals(0) and step.reducer == "+":
            return total
        first = self.written(axes, [start], masked, lambda arrays: arrays.text(start))
        return tidy(OPERATIONS[step.reducer].format(first, total))

    def reduction(
        self, step: Assignment, reducer: str, axes: Axes, reduced: Axes
    ) -> str:
        """Its text uses no array of indices, since those have other axes than the result."""
        term, masked = step.value, bool(step.masks)
        if masks := [mask for mask in step.masks if mask.variables & reduced.keys()]:
            neutral = _neutral(reducer, term.dtype)
            term = make("select", term.dtype, [all_of(masks), term, neutral])
        kept = [name for name in axes if name in term.variables]
        if reducer == "+" and is_contraction(term, step.axes, set(reduced)):
            text = self.contraction(term, step.axes, kept, masked)
        else:
            inner = {name: step.axes[name] for name in [*kept, *reduced]}
            terms = self.operand(term, inner, masked)
            numbers = tuple(range(len(kept), len(inner)))
            arguments = f"axis={numbers[0] if len(numbers) == 1 else numbers}"
            if reducer in ("+", "*") and not term.is_float:  # NumPy would widen it
                arguments += f", dtype={exact_type(term.dtype)}"
            text = f"({terms}).{REDUCERS[reducer]}({arguments})"
        return tidy(text + spread(kept, list(axes)))

    def operand(self, expr: Expr, axes: Axes, masked: bool) -> str:
        """A name for it, if its text would use arrays of indices."""
        trial = Arrays(axes, [expr], lambda _: "t", masked)
        trial.text(expr)
        text = self.written(axes, [expr], masked, lambda arrays: arrays.text(expr))
        return self.define(text) if trial.needs_grid else text

    def contraction(self, term: Expr, axes: Axes, kept: list[str], masked: bool) -> str:
        letters = _letters(list(axes))
        narrow = term.is_float and term.dtype not in ("float32", "float64")
        subscripts, operands = [], []
        for factor in factors_of(term):
            source = factor.args[0] if factor.op == "cast" else factor
            indices = source.args if source.op == "load" else ()
            order = [n for i in (*indices, factor) for n in axes if n in i.variables]
            own = {name: axes[name] for name in order}
            subscripts.append("".join(map(letters.__getitem__, own)))
            text = self.operand(factor, own, masked)
            operands.append(f"float32({text})" if narrow else text)  # as BLAS needs
        formula = f"{','.join(subscripts)}->{''.join(map(letters.__getitem__, kept))}"
        text = f'np.einsum("{formula}", {", ".join(operands)}, optimize=True)'
        return f"{term.dtype}({text})" if narrow else text


def _fills_its_buffer(step: Assignment) -> bool:
    """Whether its value can simply be given the buffer's name."""
    indices, buffer = step.target.args, step.target.value
    if (
        step.masks
        or buffer in step.value.buffers
        or (step.reducer and not step.initial)
    ):
        return False
    names = [index.value for index in indices if index.op == "var"]
    extents = [step.axes.get(name) for name in dict.fromkeys(names)]
    has_all_axes = step.value.variables.issuperset(names) and bool(
        names or step.reducer
    )
    return has_all_axes and extents == list(buffer.shape)


def _neutral(reducer: str, dtype: str) -> Expr:
    """The term that changes nothing."""
    if reducer not in ("min", "max") or dtype == "bool":
        value = reducer in ("*", "&", "min")
        return constant(float(value) if is_float(dtype) else int(value), dtype)
    least, most = (-math.inf, math.inf) if is_float(dtype) else type_range(dtype)
    return constant(most if reducer == "min" else least, dtype)


def _letters(names: list[str]) -> dict[str, str]:
    """A letter for each axis: one from its own name if it can be."""
    letters: dict[str, str] = {}
    for name in sorted(names, key=len):
        choices = [c for c in name[::-1] if c in string.ascii_letters]
        free = (
            c for c in [*choices, *string.ascii_letters] if c not in letters.values()
        )
        letters[name] = next(free)
    return letters
