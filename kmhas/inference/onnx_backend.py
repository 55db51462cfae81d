"""Logits for many sequences, from ONNX Runtime. Nothing here imports torch."""

from pathlib import Path
from typing import Any

import numpy as np

from kmhas.errors import KmhasError, require
from kmhas.model.batching import Sequences, equal_length_batches, logits_by_length, pad

MODEL_FILE = "model.onnx"
PROVIDERS = {"cuda": "CUDAExecutionProvider", "cpu": "CPUExecutionProvider"}


def open_session(path: Path, device: str) -> Any:
    onnxruntime = require("onnxruntime", extra="onnx")
    options = onnxruntime.SessionOptions()
    # Without this, int8 products saturate on x86 without VNNI. Elsewhere it changes nothing.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options, providers=[PROVIDERS[device]])


class OnnxBackend:
    def __init__(self, folder: Path, pad_id: int, device: str, is_int8: bool) -> None:
        if is_int8 and device == "cuda":
            raise KmhasError("int8 runs on a CPU alone; for device=cuda, export format=onnx")
        has_gpu = PROVIDERS["cuda"] in require("onnxruntime", "onnx").get_available_providers()
        if device == "cuda" and not has_gpu:
            raise KmhasError("device=cuda needs the onnxruntime-gpu package for an ONNX model")
        wanted = "cuda" if has_gpu and device != "cpu" and not is_int8 else "cpu"
        self._pad_id, self._session = pad_id, open_session(folder / MODEL_FILE, wanted)
        # Without CUDA's libraries, ONNX Runtime goes on with the CPU and raises nothing.
        self._device = "cuda" if PROVIDERS["cuda"] in self._session.get_providers() else "cpu"
        if device == "cuda" != self._device:
            raise KmhasError("device=cuda was asked for, but ONNX Runtime could not start CUDA")
        self.description = f"ONNX Runtime on {self._device}"

    def logits(self, sequences: Sequences) -> np.ndarray:
        """On a CPU nothing is padded. That could change a last bit, which int8 would magnify."""
        if self._device == "cuda":
            return logits_by_length(sequences, "cuda", self._run, np.concat)
        batches = list(equal_length_batches(sequences.lengths))
        logits = np.concat([self._run(sequences.take(batch)) for batch in batches])
        return logits[np.argsort(np.concat(batches))]

    def _run(self, batch: Sequences) -> np.ndarray:
        layout = pad(batch, self._pad_id)
        inputs = {"input_ids": layout.tokens, "attention_mask": layout.segments.clip(max=1)}
        return self._session.run(["logits"], inputs)[0]
