"""Any supported input to TVM modules."""

from __future__ import annotations

import os
import pickle
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...script.read import is_script
from ...system.errors import ReprogenError, describe
from ...system.files import MAX_TEXT_BYTES, decode, read_text
from .frontends import load_json, load_onnx, load_torch
from .imports import Import, watching_imports
from .objects import as_modules
from .text import unwrap
from .tvmscript import load_python

Shapes = Mapping[str, Sequence[int]]


@dataclass(frozen=True)
class RecordedCall:
    """What a script of TVM's own extractor says of its one kernel."""

    relax_func: str
    prim_func: str
    args: list[Any] | None
    weight: int


@dataclass(frozen=True)
class Model:
    name: str
    modules: list[Any]
    """Usually one. Several let two kernels have the same name."""
    call: RecordedCall | None = None
    imported: Import | None = None


def load(source: Any, input_shapes: Shapes | None = None) -> Model:
    """`source` is a TVM object, a path, ``FILE.py:NAME``, ``-``, or None for the built-in model."""
    label = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if label and label.lower().endswith(".onnx"):
        return _imported(label, lambda: load_onnx(Path(label), input_shapes or {}))
    if source is None:
        from .llama import LLAMA_7B, decoder_layer

        return Model("llama7b_layer", decoder_layer(LLAMA_7B))
    if label is None:
        return Model("model", as_modules({"main": source}, "the input"))
    if label.lower().endswith(".pt2"):
        return _imported(label, lambda: load_torch(Path(label)))
    if label == "-":
        text = decode(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "standard input")
        return _load_text("stdin", text, None, None)
    file, colon, name = label.rpartition(":")
    if colon and name.isidentifier() and not os.path.exists(label):
        path = Path(file)
        return _load_text(f"{path.stem}.{name}", read_text(path), path, name)
    return _load_text(Path(label).stem, read_text(Path(label)), Path(label), None)


def _imported(file: str, read: Callable[[], Any]) -> Model:
    seen: list[Import] = []
    with watching_imports(seen.append):
        module = read()
    return Model(Path(file).stem, [module], imported=seen[-1] if seen else None)


def _load_text(model: str, text: str, path: Path | None, name: str | None) -> Model:
    label = str(path or "standard input")
    if is_script(text):
        raise ReprogenError(
            f"{label}: this is a reprogen script, and no model. Run it with python; "
            "`list` and `generate` take a script as their only input, by its path."
        )
    text = unwrap(text)
    if not text.strip():
        raise ReprogenError(
            f"{label}: this is empty. Save the model with mod.script(show_meta=True)."
        )
    if text.lstrip().startswith(("{", "[")):
        return Model(model, as_modules({"main": load_json(text, label)}, label))
    objects, recorded = load_python(text, label, path, name)
    modules = as_modules(objects, label)
    if len(recorded) < 5 or len(modules) > 1:
        return Model(model, modules)
    try:
        args = pickle.loads(recorded["INPUT_ARGS"])
    except Exception as error:  # it holds objects of another TVM
        args, cause = None, f"its INPUT_ARGS don't load ({describe(error)})"
        warnings.warn(
            f"{label}: {cause}, so the kernel's signature is used", stacklevel=2
        )
    names = str(recorded["RELAX_FUNC_NAME"]), str(recorded["PRIM_FUNC_NAME"])
    return Model(
        str(recorded["MODEL_NAME"]),
        modules,
        RecordedCall(*names, args, int(recorded["WEIGHT"])),
    )
