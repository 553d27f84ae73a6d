"""Ten public trained models, saved as a user would give them to `verify`.

python -m benchmarks.trained_models FOLDER CORPUS

Each becomes NAME.pt2 or NAME.onnx, with NAME.npz for its inputs. The weights come from
Hugging Face, but for PaddleOCR's, which are in the corpus.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Inputs = dict[str, Any]
_RNG = np.random.default_rng(0)


def _tokens(count: int, most: int = 20000) -> Any:
    return _RNG.integers(1, most, (1, count))


def _noise(*shape: int, dtype: str = "float32") -> Any:
    return _RNG.normal(size=shape).astype(dtype)


def _from_torch(repository: str, inputs: Inputs, stem: Path) -> None:
    import torch
    import transformers

    tensors = tuple(map(torch.tensor, inputs.values()))
    dtype = torch.float16 if tensors[0].dtype is torch.float16 else torch.float32
    model = transformers.AutoModel.from_pretrained(repository, dtype=dtype).eval()
    model.config.use_cache = False

    class FirstOutput(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *given: Any) -> Any:
            return self.model(**dict(zip(inputs, given, strict=True)))[0]

    with torch.no_grad():
        program = torch.export.export(FirstOutput(), tensors)
    torch.export.save(program, stem.with_suffix(".pt2"))
    np.savez(stem.with_suffix(".npz"), *inputs.values())


def _from_onnx(fetch: Callable[[], str | Path], inputs: Inputs, stem: Path) -> None:
    shutil.copyfile(fetch(), stem.with_suffix(".onnx"))
    np.savez(stem.with_suffix(".npz"), **inputs)


def save_all(folder: Path, corpus: Path) -> list[Path]:
    """Those that are there already stay."""
    from huggingface_hub import hf_hub_download

    def on_the_hub(repository: str, file: str) -> Callable[[], str]:
        return partial(hf_hub_download, repository, file)

    sentence = _tokens(32)
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    savers = {
        "whisper-tiny-float16": partial(
            _from_torch,
            "openai/whisper-tiny",
            {
                "input_features": _noise(1, 80, 3000, dtype="float16"),
                "decoder_input_ids": _tokens(4),
            },
        ),
        "resnet-50": partial(
            _from_torch, "microsoft/resnet-50", {"pixel_values": _noise(1, 3, 224, 224)}
        ),
        "dinov2-small": partial(
            _from_torch,
            "facebook/dinov2-small",
            {"pixel_values": _noise(1, 3, 112, 112)},
        ),
        "distilgpt2": partial(
            _from_torch, "distilbert/distilgpt2", {"input_ids": _tokens(16)}
        ),
        "t5-small": partial(
            _from_torch,
            "google-t5/t5-small",
            {"input_ids": _tokens(16), "decoder_input_ids": _tokens(4)},
        ),
        "wav2vec2-base": partial(
            _from_torch,
            "facebook/wav2vec2-base-960h",
            {"input_values": _noise(1, 8000)},
        ),
        "minilm": partial(
            _from_onnx,
            on_the_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
            {
                "input_ids": sentence,
                "attention_mask": np.ones_like(sentence),
                "token_type_ids": np.zeros_like(sentence),
            },
        ),
        "piper-voice": partial(
            _from_onnx,
            on_the_hub("rhasspy/piper-voices", voice),
            {
                "input": _tokens(20, most=100),
                "input_lengths": np.array([20]),
                "scales": np.array([0.667, 1, 0.8], "float32"),
            },
        ),
        "kokoro": partial(
            _from_onnx,
            on_the_hub("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
            {
                "input_ids": _tokens(10, most=100),
                "style": _noise(1, 256) / 10,
                "speed": np.ones(1, "float32"),
            },
        ),
        "paddle-ocr": partial(
            _from_onnx,
            lambda: corpus / "ch_PP-OCRv4_det_infer.onnx",
            {"x": _noise(1, 3, 320, 320)},
        ),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, save in savers.items():
        if not (folder / f"{name}.npz").exists():
            save(folder / name)
    return [
        path for path in sorted(folder.iterdir()) if path.suffix in (".onnx", ".pt2")
    ]


if __name__ == "__main__":
    save_all(Path(sys.argv[1]), Path(sys.argv[2]))
