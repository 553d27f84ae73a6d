"""The files that --json and --dump-ir write, which never replace somebody else's"""

from __future__ import annotations

import os
import re
import zlib
from pathlib import Path
from typing import Any

from .trial import Trial, UsageError

# The results of a script and of reprogen's commands differ in their second key.
SECOND_KEYS = rb"func_hash|model|summary|pairs|total|threshold|compared"
JSON_REPORT = rb'\{\s*"format": \d+,\s*"(%s)":' % SECOND_KEYS
OPEN_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")
NOT_OURS = "isn't reprogen's to replace. Choose another name, or remove the file."
DUMP_MARK = b"# While this checksum fits, --dump-ir may replace this file: "


def require_room_for_result(path: Path, baseline: str | None) -> None:
    if baseline and path.resolve() == Path(baseline).resolve():
        raise UsageError(f"--json: {path} is the baseline. Choose another name.")
    place = path if path.exists() else path.parent
    if path.is_dir() or not os.access(place, os.W_OK):
        raise UsageError(f"--json: {path} can't be written. Choose another place.")
    if path.is_file() and not str(path).startswith(OPEN_STREAMS):
        with path.open("rb") as file:
            head = file.read(1024)
        if head and not re.match(JSON_REPORT, head):
            raise UsageError(f"--json: {path} {NOT_OURS}")


def dump_ir(trial: Trial, mod: Any, after: str) -> None:
    folder = trial.options.dump_ir
    if not folder or trial.doubted:
        return
    name = re.sub(r"[^\w.-]", "_", trial.schedule)
    after = re.sub(r"[^\w.-]", "_", after)
    trial.dumps += 1
    text = f"{mod.script(show_meta=True)}\n".encode()
    try:
        os.makedirs(folder, exist_ok=True)
        if trial.dumps == 1:  # an earlier run's last files would pass for this run's
            earlier = Path(folder).glob(f"{name}-[0-9][0-9][0-9]-*.py")
            for stale in filter(is_unedited_dump, earlier):
                stale.unlink()
        path = Path(folder, f"{name}-{trial.dumps:03}-{after}.py")
        with path.open("xb") as file:
            file.write(text + DUMP_MARK + b"%d\n" % zlib.crc32(text))
    except FileExistsError as error:
        raise UsageError(f"--dump-ir: {error.filename} {NOT_OURS}")
    except OSError as error:
        raise UsageError(f"--dump-ir: {error}. Choose another folder.")


def is_unedited_dump(path: Path) -> bool:
    text, found, checksum = path.read_bytes().rpartition(DUMP_MARK)
    return bool(found) and checksum.strip() == b"%d" % zlib.crc32(text)
