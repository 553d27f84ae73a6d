"""Watches TVM's frontends, to learn what a module was imported from."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ...system.patching import patched, when_imported

ONNX, TORCH = "onnx", "torch"
_OF_TORCH = "torch.exported_program_translator"


@dataclass(frozen=True)
class Import:
    framework: str
    model: Any
    """ONNX's graph, or torch's ExportedProgram after its decompositions."""
    values: dict[str, Any]
    """What the frontend made of each of the model's values, by name."""
    module: Any
    opsets: dict[str, int] = field(default_factory=dict)
    """By domain, as the ONNX model declares them. ONNX's own domain is the empty one."""
    forced_opset: int | None = None
    """What the frontend was told to take in place of the model's own."""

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
    """The frontends import onnx and torch, so they are hooked only once they are in use."""

    def of_onnx(importer: Any, module: Any, graph: Any) -> Import:
        # The importer sees only the graph. TVM's from_onnx, which called it, has the model.
        model = sys._getframe(2).f_locals.get("model")
        declared = getattr(model, "opset_import", ())
        opsets = {"": importer.opset}
        opsets |= {
            "" if o.domain == "ai.onnx" else o.domain: o.version for o in declared
        }
        forced = importer.opset if importer.opset != opsets[""] else None
        return Import(ONNX, graph, importer._nodes, module.clone(), opsets, forced)

    def of_torch(importer: Any, module: Any, program: Any) -> Import:
        values = {node.name: value for node, value in importer.env.items()}
        return Import(TORCH, program, values, module.clone())

    def hook(owner: str, name: str, read: Callable[..., Import], frontend: Any) -> None:
        real = getattr(getattr(frontend, owner, None), name, None)
        if real is None:  # it has moved, so such models are taken for plain modules
            return

        @functools.wraps(real)
        def wrapper(importer: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            module = real(importer, model, *args, **kwargs)
            with contextlib.suppress(AttributeError):
                note(read(importer, module, model))
            return module

        stack.enter_context(patched(getattr(frontend, owner), name, wrapper))

    with contextlib.ExitStack() as stack:
        for frontend, owner, method, read in [
            ("onnx.onnx_frontend", "ONNXGraphImporter", "from_onnx", of_onnx),
            (_OF_TORCH, "ExportedProgramImporter", "from_exported_program", of_torch),
        ]:
            install = functools.partial(hook, owner, method, read)
            stack.enter_context(
                when_imported(f"tvm.relax.frontend.{frontend}", install)
            )
        yield
