"""The tensors that an ONNX model keeps in files beside it.

onnx's own loader refuses a symbolic link, and Hugging Face's cache is made of those.
A link to anywhere else is refused here too: a stranger's model could name a private file,
whose bytes would become weights and end up in a report.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...system.errors import ReprogenError


def load_external_data(model: Any, path: Path) -> None:
    for tensor in _tensors_in(model):
        if tensor.data_location == tensor.EXTERNAL:
            tensor.raw_data = _read(
                {e.key: e.value for e in tensor.external_data}, path
            )
            tensor.data_location = tensor.DEFAULT
            del tensor.external_data[:]


def _tensors_in(message: Any) -> Iterator[Any]:
    if type(message).__name__ == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors_in(each)


def _trusted_folders(model: Path) -> Iterator[Path]:
    """A cache has the bytes in REPOSITORY/blobs, and links to them in REPOSITORY/snapshots."""
    yield model.parent.resolve()
    yield model.resolve().parent  # which is blobs, for a model that is such a link
    for folder in model.parent.resolve().parents:
        if folder.name == "snapshots":
            yield folder.parent / "blobs"


def _read(where: dict[str, str], model: Path) -> bytes:
    location = Path(where.get("location", ""))
    if location.is_absolute() or ".." in location.parts:
        raise ReprogenError(
            f"{model}: its data, {location}, lies outside its folder. Export it again."
        )
    # Beside the model as it was named, or else beside the file that the name links to.
    places = [folder / location for folder in (model.parent, model.resolve().parent)]
    if not (file := next(filter(Path.is_file, places), None)):
        raise ReprogenError(
            f"{model}: its data, {location}, is missing. Copy that file beside it."
        )
    if not any(map(file.resolve().is_relative_to, _trusted_folders(model))):
        raise ReprogenError(
            f"{model}: its data, {location}, is a link that leads out of its folder. "
            "If you trust that file, copy it in place of the link."
        )
    offset, size = int(where.get("offset", 0)), file.stat().st_size
    length = int(where.get("length", size - offset))
    if not 0 <= offset <= offset + length <= size:
        raise ReprogenError(f"{file}: it is cut short. Copy it again.")
    with file.open("rb") as stream:
        stream.seek(offset)
        return stream.read(length)
