"""The arrays that are stored in this file, or beside it"""

from __future__ import annotations

from pathlib import Path

from ..lazy import np
from ..samples import Sample
from ..trial import Record, UntestableError, UsageError


def load_arrays(stored: Record, script: str) -> Record:
    import base64
    import hashlib
    import io

    data = base64.b64decode("".join(stored.get("npz", [])))
    if "file" in stored:
        path = Path(script).with_name(stored["file"])
        if not path.is_file():
            raise UntestableError(f"{path.name} is missing: copy it with the script.")
        data = path.read_bytes()
        if stored.get("sha256") not in (None, hashlib.sha256(data).hexdigest()):
            raise UsageError(f"{path.name} was altered: copy it with the script")
    return dict(np.load(io.BytesIO(data)))


def supply(samples: list[Sample], arrays: Record) -> None:
    """These arguments are then drawn in no round."""
    for argument in [each for sample in samples for each in sample.arguments]:
        if argument.name in arrays:
            if list(arrays[argument.name].shape) != argument.shape:
                raise UsageError(
                    f"the stored {argument.name} doesn't fit: leave out --var"
                )
            argument.value = arrays[argument.name].view(argument.dtype)
