"""A program from torch.export, as PyTorch runs it and as TVM's frontend converts it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from operator import getitem
from typing import Any

import numpy as np

from ...frontend.extract.adapter import name_of
from ...frontend.sources.imports import Import, torch_label
from ...model.graph import Array, Node
from ...system.errors import describe
from .framework import Alone, Evaluation, Made, Operator
from .parameters import Form, ModelInput
from .torch_part import cut_out, target_name
from .value_store import ValueStore

_JUDGE = "PyTorch"
_ORDERINGS = ("aten.topk", "aten.sort", "aten.argsort")
_UNWRITTEN = ("aten.empty", "aten.new_empty")  # and empty_like, empty_strided


class TorchModel:
    def __init__(self, imported: Import) -> None:
        self.imported, self.program = imported, imported.model
        self.nodes = {node.name: node for node in self.program.graph.nodes}
        self.operators = [
            _operator(node)
            for node in self.nodes.values()
            if node.op == "call_function" and not _is_an_item(node)
        ]

    def parameters(self) -> list[ModelInput]:
        """A dynamic size is made up as it was in the export."""
        found = []
        for name in self.imported.input_names():
            example = self.nodes[name].meta.get("val") if name in self.nodes else None
            if example is None or not hasattr(example, "shape"):
                found.append(ModelInput(name, Form.OTHER))
                continue
            dims, sizes = [], {}
            for axis, size in enumerate(example.shape):
                dims.append(str(size) if isinstance(size, int) else f"{name}_{axis}")
                if not isinstance(size, int) and size.node.hint is not None:
                    sizes[dims[-1]] = int(size.node.hint)
            dtype = str(example.dtype).removeprefix("torch.")
            found.append(
                ModelInput(name, Form.TENSOR, dtype, (*dims,), (), sizes, sizes)
            )
        return found

    def evaluate(
        self, inputs: Sequence[Array | None], values: ValueStore
    ) -> Evaluation:
        import torch

        class Recorder(torch.fx.Interpreter):  # type: ignore[misc]
            def run_node(self, node: Any) -> Any:
                result = super().run_node(node)
                if node.op not in ("get_attr", "output"):
                    values[node.name] = _array(result)
                return result

        try:
            with torch.no_grad():
                Recorder(self.program.graph_module).run(*self._arguments(inputs))
        except Exception as error:
            return Evaluation(values, _JUDGE, f"{_JUDGE}: {describe(error)}")
        return Evaluation(values, _JUDGE)

    def _arguments(self, inputs: Sequence[Array | None]) -> list[Any]:
        """Run it in a child process, since a node may write to a stored tensor."""
        names = self.imported.input_names()
        if self.imported.module is not None:
            names = [name_of(each) for each in self.imported.module["main"].params]
        given = dict(zip(names, inputs, strict=False))
        stored = {**self.program.state_dict, **self.program.constants}
        arguments = []
        for spec in self.program.graph_signature.input_specs:
            if given.get(spec.arg.name) is not None:
                arguments.append(_tensor(given[spec.arg.name]))
            elif spec.target in stored:
                arguments.append(stored[spec.target].cpu())
            else:  # a number that was fixed in the export
                arguments.append(spec.arg.value)
        return arguments

    def outputs(self, values: ValueStore) -> list[Any]:
        """Each is the name of a value, a number, or a None, which is no array."""
        outputs = self.program.graph_signature.user_outputs
        return [values.get(each, each) for each in outputs if each is not None]

    def settings_of(self, operator: Operator) -> str:
        import torch

        node = operator.node
        return str(torch.fx.map_arg((node.args, node.kwargs), lambda _: None))

    def is_random(self, operator: Operator, values: ValueStore) -> bool:
        """Dropout and attention are tagged as random, even where they drop nothing."""
        import torch

        tags = getattr(operator.node.target, "tags", ())
        if torch.Tag.nondeterministic_seeded not in tags:
            return False
        given = _arguments(operator.node)
        is_off = any(given.get(name) is False for name in ("train", "training"))
        return not is_off and not any(given.get(n) == 0 for n in ("p", "dropout_p"))

    def why_invalid(self) -> str | None:
        return None  # torch.export has checked it

    def reimport(self) -> _TorchReimport:
        return _TorchReimport(self)

    def alone(
        self, part: Sequence[Operator], values: ValueStore, made: Made, is_open: bool
    ) -> Alone:
        return cut_out(part, values, is_open)


class _TorchReimport:
    def __init__(self, model: TorchModel) -> None:
        self.model, self.importer = model, model.imported.new_importer()
        self._check = self.importer._check_unsupported_func_type

    @property
    def builder(self) -> Any:
        return self.importer.block_builder

    def run(self, visit: Callable[[Operator, Callable[[], None]], None]) -> None:
        importer, translate = self.importer, self.importer._translate_fx_graph
        operators = {each.node: each for each in self.model.operators}

        def one_at_a_time(module: Any, nodes: Any, *options: Any) -> Any:
            importer._translate_fx_graph = translate  # which a branch needs
            *steps, output = nodes

            def convert(*own: Any) -> None:
                self._check(own)
                try:
                    translate(module, _ending_early(own), *options)
                except _EndedError:
                    return

            for node in steps:
                if node in operators:
                    items = filter(_is_an_item, node.users)
                    visit(operators[node], functools.partial(convert, node, *items))
                elif not _is_an_item(node):
                    convert(node)
            return translate(module, [output], *options)

        importer._check_unsupported_func_type = lambda _: None
        importer._translate_fx_graph = one_at_a_time
        self.model.imported.convert(importer)

    def check(self, operator: Operator) -> None:
        self._check([operator.node])

    def lacks(self, operator: Operator) -> str | None:
        try:
            self.check(operator)
        except AssertionError:
            return operator.name
        return None

    def made(self, name: str) -> Any:
        return self.importer.env.get(self.model.nodes[name])

    def put(self, name: str, expression: Any) -> None:
        self.importer.env[self.model.nodes[name]] = expression


class _EndedError(Exception):
    """Takes the frontend out of its loop, which would otherwise want an output node."""


def _ending_early(nodes: Sequence[Any]) -> Any:
    yield from nodes
    raise _EndedError


def opinions_on(
    scope: dict[str, Any], node: Node, got: list[Array]
) -> Iterator[tuple[str, list[Array]]]:
    """`scope` holds what the node's source defines. What TVM `got` may be as right."""
    import torch

    result = _array(scope["Node"]()(*scope["tensors"](node.inputs)))
    results = result if isinstance(result, list) else [result]
    outputs = [np.asarray(each) for each in results if each is not None]
    yield _JUDGE, outputs
    if any(name in node.source for name in _UNWRITTEN):  # so it may hold anything
        yield _JUDGE, got
    if any(name in node.source for name in _ORDERINGS):
        program = torch.export.export(scope["Node"](), scope["tensors"](node.inputs))
        for each in program.graph.nodes:
            if _breaks_ties_otherwise(each, node.inputs[0], outputs, got):
                yield _JUDGE, got


def _operator(node: Any) -> Operator:
    """A tuple's items count as outputs of the operator that made it."""
    items = [user.name for user in node.users if _is_an_item(user)]
    inputs = [each.name for each in node.all_input_nodes if each.op != "get_attr"]
    name = target_name(node.target).removeprefix("torch.ops.")
    return Operator(name, torch_label(node), inputs, items or [node.name], node)


def _is_an_item(node: Any) -> bool:
    return node.target is getitem and node.args[0].target is not getitem


def _breaks_ties_otherwise(
    node: Any, data: Array, want: list[Array], got: list[Array]
) -> bool:
    """torch doesn't say which of equal elements comes first, unless a sort is stable."""
    if str(node.target).rpartition(".")[0] not in _ORDERINGS:
        return False
    given = _arguments(node)
    if given.get("stable") or [a.shape for a in got] != [a.shape for a in want]:
        return False
    axis, indices = given["dim"], got[-1]
    if not data.ndim or not ((indices >= 0) & (indices < data.shape[axis])).all():
        return False
    ours, theirs = (np.take_along_axis(data, a[-1], axis) for a in (got, want))
    has_their_values = all(np.array_equal(a, ours, equal_nan=True) for a in got[:-1])
    if given.get("sorted") is False:
        ours, theirs = np.sort(ours, axis), np.sort(theirs, axis)
    are_distinct = bool(np.diff(np.sort(indices, axis), axis=axis).all())
    return (
        has_their_values
        and are_distinct
        and np.array_equal(ours, theirs, equal_nan=True)
    )


def _arguments(node: Any) -> dict[str, Any]:
    """By the names of its operator's schema, with the defaults."""
    formal = node.target._schema.arguments
    defaults = {each.name: each.default_value for each in formal}
    return defaults | dict(zip(defaults, node.args, strict=False)) | dict(node.kwargs)


def _tensor(array: Array) -> Any:
    import torch

    if array.dtype.kind == "V":  # such as bfloat16
        return torch.tensor(array.astype("float32")).to(
            getattr(torch, array.dtype.name)
        )
    return torch.tensor(array)


def _array(value: Any) -> Any:
    """A copy, since a later node may write to the tensor."""
    import torch

    if isinstance(value, list | tuple):
        return [_array(each) for each in value]
    if not isinstance(value, torch.Tensor):
        return value
    if (dtype := str(value.dtype).removeprefix("torch.")).startswith(
        ("bfloat", "float8")
    ):
        return value.detach().float().numpy().astype(dtype)
    return value.detach().numpy().copy()
