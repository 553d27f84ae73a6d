"""Puts a module's CUDA source behind its compiled image, and finds it there again.

A card's driver reads no further than the image's own end, so what was built under the
emulator still runs on a card.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from dataclasses import dataclass

_MARK = b"\0reprogen emulator 1\0"
_ELF, _FATBIN = b"\x7fELF", b"\x50\xed\x55\xba"


@dataclass(frozen=True)
class LoadedImage:
    source: str
    architecture: int


def with_source(image: bytes, module: LoadedImage) -> bytes:
    size = _size(lambda at, count: image[at : at + count])
    own = image.rstrip(b"\0") if size is None else image[:size]
    return own + _MARK + f"{module.architecture} {module.source}\0".encode()


def source_behind(address: int) -> LoadedImage | None:
    """None if the image at `address` was compiled with no emulator."""
    size = _size(lambda at, count: ctypes.string_at(address + at, count))
    end = address + (len(ctypes.string_at(address)) if size is None else size)
    # A byte at a time, as there may be nothing there but the end of a string.
    if any(ctypes.string_at(end + n, 1)[0] != byte for n, byte in enumerate(_MARK)):
        return None
    architecture, _, source = ctypes.string_at(end + len(_MARK)).decode().partition(" ")
    return LoadedImage(source, int(architecture))


def _size(read: Callable[[int, int], bytes]) -> int | None:
    """By the image's header. PTX is text, and has none."""
    if read(0, 4) == _FATBIN:
        return int(sum(struct.unpack("<HQ", read(6, 10))))
    if read(0, 4) != _ELF:
        return None
    segments_at, sections_at = struct.unpack("<QQ", read(32, 16))
    segment, segments, section, sections = struct.unpack("<4H", read(54, 8))
    return int(max(segments_at + segment * segments, sections_at + section * sections))
