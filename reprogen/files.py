"""Reading text as people save it, and writing files so that none is ever half there."""

from __future__ import annotations

import atexit
import codecs
import errno
import os
import secrets
import shutil
import tempfile
from pathlib import Path

from .errors import ReprogenError

MAX_TEXT_BYTES = 256 << 20

_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]


def cache_folder() -> Path:
    home = os.path.expanduser("~")
    if not os.environ.get("XDG_CACHE_HOME") and home == "~":  # a user with no home
        os.environ["XDG_CACHE_HOME"] = for_now = tempfile.mkdtemp(prefix="reprogen-")
        atexit.register(shutil.rmtree, for_now, ignore_errors=True)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path(home, ".cache"), "reprogen")


def require_file(path: Path, limit: int = MAX_TEXT_BYTES) -> None:
    if path.is_dir():
        raise ReprogenError(f"{path}: this is a folder. Name a file in it.")
    if not path.exists():
        raise ReprogenError(f"{path}: no such file. Check the path.")
    check_size(str(path), path.stat().st_size, limit)


def check_size(name: str, size: int, limit: int = MAX_TEXT_BYTES) -> None:
    if size > limit:
        raise ReprogenError(
            f"{name}: over the limit of {limit >> 20} MiB. Save the model without its "
            "weights, or pass the module to the Python API."
        )


def read_text(path: Path) -> str:
    require_file(path)
    try:
        with path.open("rb") as stream:  # a pipe or a device has no size to check first
            data = stream.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise ReprogenError(
            f"{path}: {error.strerror}. Check its permissions."
        ) from None
    return decode(data, str(path))


def decode(data: bytes, name: str) -> str:
    """Text with \\n line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    check_size(name, len(data))
    encodings = [encoding for bom, encoding in _BOMS if data.startswith(bom)][:1]
    head = data[:200]
    if not encodings and len(head) > 3:
        for offset, encoding in ((1, "utf-16-le"), (0, "utf-16-be")):
            if not any(head[offset::2]) and all(head[1 - offset :: 2]):
                encodings = [encoding]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            text = data.decode(encoding).rstrip("\x1a")
        except UnicodeDecodeError:
            continue
        if not any(ord(c) < 9 for c in text[:4096]) and "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise ReprogenError(
        f"{name}: this is binary or cut short, not text. Inputs are TVMScript, TVM's "
        "JSON, or files named *.onnx or *.pt2."
    )


def require_writable_file(path: Path) -> None:
    """Finds out before a long run what `write_atomically` would find out after it."""
    try:
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        if (
            path.is_file() or not path.exists()
        ):  # a pipe or a device is written as it is
            parents = Path(os.path.realpath(path)).parents
            tempfile.TemporaryFile(dir=next(filter(Path.exists, parents))).close()
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> ReprogenError:
    return ReprogenError(
        f"{path}: can't be written ({error.strerror}). Choose another place."
    )


def write_atomically(path: Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    real = Path(os.path.realpath(path))  # a link stays a link
    partial = real.parent / f".{secrets.token_hex(6)}.partial"
    try:
        if path.exists() and not path.is_file() and not path.is_dir():
            path.write_bytes(data)  # a pipe or a device, which must not be replaced
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            os.replace(partial, real)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from None
