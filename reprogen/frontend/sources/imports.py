"""Watches TVM's frontends, to learn what a module was imported from."""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from ...system.patching import patched, when_imported

ONNX, TORCH = "onnx", "torch"
_OF_TORCH = "torch.exported_program_translator"


@dataclass(frozen=True)
class OnnxSettings:
    whole: Any = None
    """The model around the graph."""
    opsets: dict[str, int] = field(default_factory=dict)
    """By domain, as the model declares them. ONNX's own domain is the empty one."""
    forced_opset: int | None = None
    """What the frontend was told to take in place of the model's own."""
    shapes: dict[str, Any] = field(default_factory=dict)
    """Those that the frontend was told to give the inputs."""


@dataclass(frozen=True, eq=False)
class Import:
    framework: str
    model: Any
    """ONNX's graph, or torch's ExportedProgram after its decompositions."""
    new_importer: Callable[[], Any]
    """Makes the frontend's own object again, as it was before it got the model."""
    convert: Callable[[Any], Any]
    """Has such an object import the model, with the program's options."""
    module: Any = None
    """None while the frontend is at work, and for good if it fails."""
    values: dict[str, Any] = field(default_factory=dict)
    """What the frontend made of each of the model's values, by name."""
    onnx: OnnxSettings = field(default_factory=OnnxSettings)

    def node_values(self) -> list[tuple[str, Any]]:
        """Each node's or layer's name, with each of its outputs."""
        if self.framework == ONNX:
            named = [(onnx_label(n), out) for n in self.model.node for out in n.output]
        else:
            nodes = (n for n in self.model.graph.nodes if n.op == "call_function")
            named = [(torch_label(node), node.name) for node in nodes]
        return [(label, self.values.get(name)) for label, name in named]

    def input_names(self) -> list[str]:
        if self.framework == TORCH:
            return list(map(str, self.model.graph_signature.user_inputs))
        return [i.name for i in self.model.input if i.name not in self.weight_names()]

    def weight_names(self) -> set[str]:
        """Those that a model may also list among its inputs."""
        return {each.name for each in getattr(self.model, "initializer", ())}

    def output_names(self) -> list[str]:
        """Without a None, which is no array."""
        if self.framework == TORCH:
            outputs = self.model.graph_signature.user_outputs
            return [str(each) for each in outputs if each is not None]
        return [each.name for each in self.model.output]


def onnx_label(node: Any) -> str:
    return str(node.name or f"{node.op_type} of {node.output[0]}")


def torch_label(node: Any) -> str:
    """The path of the innermost layer, if it is in one."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return str(paths[-1] if paths and paths[-1] else node.name)


@contextlib.contextmanager
def watching_imports(note: Callable[[Import], None]) -> Iterator[None]:
    """`note` hears of an import as it starts, and again once it has made a module.

    The frontends import onnx and torch, so they are hooked only once they are in use.
    """

    def hook(owner: str, name: str, begun: Any, frontend: Any) -> None:
        real = getattr(getattr(frontend, owner, None), name, None)
        if real is None:  # it has moved, so such models are taken for plain modules
            return

        @functools.wraps(real)
        def wrapper(importer: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            def convert(importer: Any) -> Any:
                return real(importer, model, *args, **kwargs)

            try:
                imported = begun(importer, model, convert, *args, **kwargs)
            except (AttributeError, TypeError):  # another TVM keeps other things
                return convert(importer)
            note(imported)
            module = convert(importer)
            note(replace(imported, module=module.clone(), values=made_by(importer)))
            return module

        stack.enter_context(patched(getattr(frontend, owner), name, wrapper))

    with contextlib.ExitStack() as stack:
        for frontend, owner, method, begun in [
            ("onnx.onnx_frontend", "ONNXGraphImporter", "from_onnx", _of_onnx),
            (_OF_TORCH, "ExportedProgramImporter", "from_exported_program", _of_torch),
        ]:
            install = functools.partial(hook, owner, method, begun)
            stack.enter_context(
                when_imported(f"tvm.relax.frontend.{frontend}", install)
            )
        yield


def made_by(importer: Any) -> dict[str, Any]:
    """What either frontend has made of the model's values so far, by name."""
    if hasattr(importer, "_nodes"):
        return dict(importer._nodes)
    return {node.name: value for node, value in getattr(importer, "env", {}).items()}


def _of_onnx(importer: Any, graph: Any, convert: Any, opset: int) -> Import:
    # The importer sees only the graph. TVM's from_onnx, which called it, has the model.
    models = (
        frame.f_locals.get("model")
        for frame, _ in traceback.walk_stack(sys._getframe())
    )
    whole = next((each for each in models if hasattr(each, "opset_import")), None)
    opsets = {"": opset}
    for each in getattr(whole, "opset_import", ()):
        opsets["" if each.domain == "ai.onnx" else each.domain] = each.version
    forced = opset if opset != opsets[""] else None
    options = importer._dtype, importer._keep_params_in_input, importer._sanitize
    new_importer = functools.partial(importer.__class__, importer._shape, *options)
    settings = OnnxSettings(whole, opsets, forced, importer._shape)
    return Import(ONNX, graph, new_importer, convert, onnx=settings)


def _of_torch(importer: Any, program: Any, convert: Any, *_: Any, **__: Any) -> Import:
    return Import(TORCH, program, type(importer), convert)
