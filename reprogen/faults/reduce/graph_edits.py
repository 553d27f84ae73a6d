"""Smaller forms of a Relax module's text, each with the inputs and constants that it keeps."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeGuard

import numpy as np

from ...kernel.text.syntax import dotted, expression, names_in
from ...model.graph import Array, Graph, Input
from .cropping import cropped, smaller_sizes

_CONSTANT = re.compile(r"(metadata\[[^\]]+\])\[(\d+)\]")


@dataclass(frozen=True)
class Subject:
    graph: Graph
    function: str
    inputs: tuple[Input, ...] | None
    """None if the module is never run."""


def smaller_subjects(subject: Subject) -> Iterator[Subject]:
    """The boldest first."""
    count = len(_Draft(subject).bindings())
    cuts = dict.fromkeys([count // 8, count // 4, count // 2, count * 3 // 4])
    for number in dict.fromkeys([*cuts, *range(count - 2, -1, -1)]):
        draft = _Draft(subject)
        if number < count - 1 and draft.end_at(number):
            yield draft.finished()
    for first in dict.fromkeys([count * 7 // 8, *reversed(cuts)]):
        if (draft := _Draft(subject)).make_inputs(range(first)):
            yield draft.finished()
    for number in reversed(range(count - 1)):
        if (draft := _Draft(subject)).make_inputs([number]):
            yield draft.finished()
    for name in _Draft(subject).other_functions():
        yield _Draft(subject).finished(without=name)
    yield _Draft(subject).finished()
    yield from _with_smaller_tensors(subject)


def binding_count(graph: Graph) -> int:
    nodes = (
        node for function in _relax_functions(graph) for node in ast.walk(function)
    )
    return sum(isinstance(node, ast.AnnAssign | ast.Assign) for node in nodes)


def main_function(graph: Graph) -> str:
    """For a module that is never run: main, or else its longest Relax function."""
    functions = _relax_functions(graph)
    best = max(
        functions, key=lambda f: (f.name == "main", len(ast.dump(f))), default=None
    )
    return best.name if best else ""


class _Draft:
    """A copy of the subject, to be edited."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.tree = subject, ast.parse(subject.graph.text)
        [self.main] = [f for f in _functions(self.tree) if f.name == subject.function]
        names = [arg.arg for arg in self.main.args.args]
        self.inputs = dict(zip(names, subject.inputs or (), strict=False))

    def bodies(self) -> list[list[ast.stmt]]:
        inner = [node.body for node in self.main.body if _is_dataflow(node)]
        return [self.main.body, *inner]

    def statements(self) -> list[ast.stmt]:
        groups = (n.body if _is_dataflow(n) else [n] for n in self.main.body)
        return [each for group in groups for each in group]

    def bindings(self) -> list[ast.AnnAssign]:
        return [each for each in self.statements() if isinstance(each, ast.AnnAssign)]

    def other_functions(self) -> list[str]:
        return [f.name for f in _functions(self.tree) if f is not self.main]

    def end_at(self, number: int) -> bool:
        """It returns that binding."""
        binding, last = self.bindings()[number], self.main.body[-1]
        if not _is_tensor(binding) or not isinstance(last, ast.Return):
            return False
        last.value, self.main.returns = ast.Name(dotted(binding.target)), None
        return True

    def make_inputs(self, numbers: range | list[int]) -> bool:
        """Those of the bindings that are float tensors become parameters."""
        bindings = self.bindings()
        made = [bindings[n] for n in numbers if self._make_input(bindings[n])]
        for body in self.bodies():
            body[:] = [each for each in body if each not in made]
        return bool(made)

    def _make_input(self, binding: ast.AnnAssign) -> bool:
        typed, name = ast.unparse(binding.annotation), dotted(binding.target)
        if not _is_tensor(binding) or "alloc" in ast.unparse(binding):
            return False
        if self.subject.inputs is not None:
            fixed = re.fullmatch(
                r"R.Tensor\((\([\d, ]*\)), dtype='(b?float\d+)'\)", typed
            )
            if not fixed:
                return False
            shape = ast.literal_eval(fixed[1])
            values = np.random.default_rng(len(self.inputs)).uniform(-1, 1, shape)
            self.inputs[name] = np.asarray(values).astype(fixed[2])
        self.main.args.args.append(ast.arg(name, binding.annotation))
        return True

    def finished(self, without: str | None = None) -> Subject:
        self._drop_what_is_unused()
        [module] = [node for node in self.tree.body if isinstance(node, ast.ClassDef)]
        module.body = [f for f in module.body if getattr(f, "name", "") != without]
        while unused := [f for f in _functions(self.tree) if self._is_unused(f)]:
            module.body = [each for each in module.body if each not in unused]
        text = ast.unparse(ast.fix_missing_locations(self.tree)) + "\n"
        kept = list(dict.fromkeys(int(found[2]) for found in _CONSTANT.finditer(text)))
        text = _CONSTANT.sub(
            lambda found: f"{found[1]}[{kept.index(int(found[2]))}]", text
        )
        constants = tuple(self.subject.graph.constants[number] for number in kept)
        inputs = self.subject.inputs
        if inputs is not None:
            inputs = tuple(self.inputs[arg.arg] for arg in self.main.args.args)
        return Subject(Graph(text, constants), self.subject.function, inputs)

    def _is_unused(self, function: ast.FunctionDef) -> bool:
        """A public Relax function is used from outside."""
        decorator = ast.unparse(function.decorator_list[0])
        if _is_relax(function) and "private" not in decorator:
            return False
        return function is not self.main and not any(
            getattr(node, "attr", getattr(node, "value", None)) == function.name
            for other in _functions(self.tree)
            if other is not function
            for node in ast.walk(other)
        )

    def _drop_what_is_unused(self) -> None:
        used: set[str] = set()
        for statement in reversed(self.statements()):
            if _is_needed(statement, used):
                used.update(names_in(statement))
            else:
                for body in self.bodies():
                    body[:] = [each for each in body if each is not statement]
        for block in filter(_is_dataflow, list(self.main.body)):
            self._close(block)
        # A parameter may be what gives a dynamic size its value.
        self.main.args.args = [
            arg
            for arg in self.main.args.args
            if arg.arg in used or not _has_fixed_sizes(arg)
        ]

    def _close(self, block: ast.With) -> None:
        """A dataflow block names the variables that are used after it."""
        later = names_in(*self.main.body[self.main.body.index(block) + 1 :])
        own = [dotted(s.target) for s in block.body if isinstance(s, ast.AnnAssign)]
        outputs = ", ".join(name for name in own if name in later)
        if outputs:
            block.body.append(ast.Expr(expression(f"R.output({outputs})")))
        else:
            self.main.body.remove(block)


def _is_needed(statement: ast.stmt, used: set[str]) -> bool:
    if isinstance(statement, ast.AnnAssign):
        is_cast = "match_cast" in ast.unparse(statement)
        return is_cast or dotted(statement.target) in used
    if not isinstance(statement, ast.Expr) or not isinstance(statement.value, ast.Call):
        return True
    name, arguments = dotted(statement.value.func), statement.value.args
    if name.startswith(("cls.", "Module.")) and arguments:  # it writes to its last one
        return dotted(arguments[-1]) in used
    # The parameters may change, and a block's outputs are written anew.
    return name != "R.output" and "num_input" not in ast.unparse(statement)


def _is_tensor(binding: ast.AnnAssign) -> bool:
    return ast.unparse(binding.annotation).startswith("R.Tensor(")


def _has_fixed_sizes(arg: ast.arg) -> bool:
    typed = ast.unparse(arg.annotation) if arg.annotation else ""
    return bool(re.fullmatch(r"R.Tensor\(\([\d, ]*\), dtype='\w+'\)", typed))


def _with_smaller_tensors(subject: Subject) -> Iterator[Subject]:
    """One size becomes smaller wherever it stands. The parser refuses most misfits."""
    text, constants = subject.graph.text, subject.graph.constants
    arrays = [a for a in (*constants, *(subject.inputs or ())) if hasattr(a, "shape")]
    shapes = " ".join(re.findall(r"R\.Tensor\(\(([^)]*)\)", text))
    sizes = {int(size) for size in re.findall(r"\b\d+\b", shapes)}
    sizes.update(size for array in arrays for size in array.shape)
    for size in sorted(sizes - {0, 1, 2}, reverse=True):
        for smaller in smaller_sizes(size):

            def crop(array: Array, size: int = size, smaller: int = smaller) -> Array:
                if not hasattr(array, "shape"):
                    return array
                return cropped(
                    array, [smaller if n == size else n for n in array.shape]
                )

            # Not as a part of a name or a float, nor as a constant's index.
            number = rf"(?<![\w.])(?<!\]\[){size}(?![\w.])"
            graph = Graph(
                re.sub(number, str(smaller), text), tuple(map(crop, constants))
            )
            inputs = subject.inputs and tuple(map(crop, subject.inputs))
            yield replace(subject, graph=graph, inputs=inputs)


def _functions(tree: ast.Module) -> list[ast.FunctionDef]:
    members = (n for c in tree.body if isinstance(c, ast.ClassDef) for n in c.body)
    return [each for each in members if isinstance(each, ast.FunctionDef)]


def _relax_functions(graph: Graph) -> list[ast.FunctionDef]:
    return [each for each in _functions(ast.parse(graph.text)) if _is_relax(each)]


def _is_relax(function: ast.FunctionDef) -> bool:
    return ast.unparse(function.decorator_list[0]).startswith("R.")


def _is_dataflow(node: ast.stmt) -> TypeGuard[ast.With]:
    return isinstance(node, ast.With) and "dataflow" in ast.unparse(node.items[0])
