"""Reading text as people save it, and where the cache is."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import tempfile
from pathlib import Path

from .errors import ReprogenError

MAX_TEXT_BYTES = 256 << 20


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
    """Text with \\n line ends, from UTF-8, UTF-16 or UTF-32."""
    check_size(name, len(data))
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ReprogenError(
            f"{name}: line {line} is not {error.encoding} text. Save the file as UTF-8. "
            "Inputs are TVMScript, TVM's JSON, or files named *.onnx or *.pt2."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
