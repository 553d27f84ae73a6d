"""Any supported input to TVM modules."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import ReprogenError
from ..files import MAX_TEXT_BYTES, decode, read_text
from .frontends import load_json, load_onnx, load_torch
from .objects import as_modules
from .text import unwrap
from .tvmscript import load_python

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class Model:
    name: str
    modules: list[Any]
    """Usually one. Several let two kernels have the same name."""


def load(source: Any, input_shapes: Shapes | None = None) -> Model:
    """`source` is a TVM object, a path, ``FILE.py:NAME``, ``-``, or None for the built-in model."""
    label = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if label and label.lower().endswith(".onnx"):
        return Model(Path(label).stem, [load_onnx(Path(label), input_shapes or {})])
    if source is None:
        from .llama import LLAMA_7B, decoder_layer

        return Model("llama7b_layer", decoder_layer(LLAMA_7B))
    if label is None:
        return Model("model", as_modules({"main": source}, "the input"))
    if label.lower().endswith(".pt2"):
        return Model(Path(label).stem, [load_torch(Path(label))])
    if label == "-":
        text = decode(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "standard input")
        return Model("stdin", _load_text(text, None, None))
    file, colon, name = label.rpartition(":")
    if colon and name.isidentifier() and not os.path.exists(label):
        path = Path(file)
        return Model(f"{path.stem}.{name}", _load_text(read_text(path), path, name))
    return Model(
        Path(label).stem, _load_text(read_text(Path(label)), Path(label), None)
    )


def _load_text(text: str, path: Path | None, name: str | None) -> list[Any]:
    label = str(path or "standard input")
    text = unwrap(text)
    if not text.strip():
        raise ReprogenError(
            f"{label}: this is empty. Save the model with mod.script(show_meta=True)."
        )
    if text.lstrip().startswith(("{", "[")):
        return as_modules({"main": load_json(text, label)}, label)
    return as_modules(load_python(text, label, path, name), label)
