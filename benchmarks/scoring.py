"""Time prediction, from texts to scores, beside transformers' pipeline and a tuned stock loop."""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import pipeline

import kmhas
from benchmarks.harness import corpus_of, seconds
from kmhas.model import hardware
from kmhas.reporting.grid import Grid, to_markdown

SINGLES = 100
BATCH_SIZES = (16, 32, 64, 128, 256, 512)


@torch.inference_mode()
def sorted_by_length(model: Any, tokenizer: Any, texts: list[str], batch_size: int) -> Any:
    ids = sorted(tokenizer(texts, truncation=True)["input_ids"], key=len)
    batches = (
        tokenizer.pad({"input_ids": ids[start : start + batch_size]}, return_tensors="pt")
        for start in range(0, len(ids), batch_size)
    )
    return torch.cat([model(**batch.to(model.device)).logits for batch in batches]).float().cpu()


def contenders(
    checkpoint: Path, texts: list[str], folder: Path
) -> dict[str, Callable[[list[str]], Any]]:
    device = hardware.choose_device("auto")
    stock = partial(
        pipeline, "text-classification", model=str(checkpoint), device=device, top_k=None
    )
    lowered = stock(dtype=hardware.DTYPES[hardware.choose_precision("auto", device)])
    tuned = partial(sorted_by_length, lowered.model, lowered.tokenizer)
    # Enough rows that each batch size meets about as little padding as it will on all of them.
    trial = texts if device.type == "cuda" else sorted(texts, key=len)[len(texts) // 2 :][:512]
    best = min(
        BATCH_SIZES, key=lambda size: min(seconds(partial(tuned, trial, size)) for _ in range(2))
    )
    found: dict[str, Callable[[list[str]], Any]] = {
        "pipeline(batch_size=32)": partial(stock(), batch_size=32, truncation=True),
        f"stock, sorted, {lowered.model.dtype}, batch {best}": partial(tuned, batch_size=best),
        "kmhas, hf": kmhas.load(checkpoint).predict,
    }
    if device.type == "cpu":
        kmhas.export(checkpoint, format="onnx-int8", output=folder)
        found["kmhas, onnx-int8"] = kmhas.load(folder).predict
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a run's model/ folder")
    parser.add_argument("--data", help="a local copy of K-MHaS")
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--pipeline-rows", type=int, help="fewer rows for the slow pipeline")
    parser.add_argument("--student", type=Path, help="a distilled model, to time in int8 too")
    options = parser.parse_args()
    texts = corpus_of("kmhas", path=options.data).texts("test")[: options.rows]
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        found = contenders(options.checkpoint, texts, Path(scratch, "int8"))
        if options.student:
            kmhas.export(options.student, format="onnx-int8", output=Path(scratch, "student"))
            found["kmhas, distilled, onnx-int8"] = kmhas.load(Path(scratch, "student")).predict
        for name, score in found.items():
            used = texts[: options.pipeline_rows] if name.startswith("pipeline") else texts
            score(texts[:64])
            rate = len(used) / seconds(partial(score, used))
            single = statistics.median(seconds(partial(score, [text])) for text in texts[:SINGLES])
            rows.append([name, f"{len(used):,}", f"{rate:.1f}", f"{1000 * single:.1f}"])
    header = ["", "Comments", "Comments a second", "One comment, ms"]
    print(to_markdown(Grid(hardware.describe(hardware.choose_device("auto")), header, rows)))


if __name__ == "__main__":
    main()
