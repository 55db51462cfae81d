"""Time `kmhas train` beside transformers' Trainer, each as a whole job in its own process.

The defaults need no download: the weights are random, and the corpus is generated.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from benchmarks.floor import floor
from benchmarks.harness import (
    SHAPES,
    corpus_of,
    kmhas_command,
    random_encoder,
    timed,
    tokenizer_of,
    write_splits,
)
from benchmarks.peer import SETTINGS, WARM_UP_STEPS
from benchmarks.synthetic_corpus import write_synthetic_splits
from kmhas.arguments import configure
from kmhas.model import hardware
from kmhas.model.sources import locate
from kmhas.reporting.grid import Grid, to_markdown


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--encoder",
        nargs="+",
        default=["base", "small"],
        help=f"hub ids, directories, or shapes: {', '.join(SHAPES)}",
    )
    add("--random-weights", action="store_true", help="for a folder that has none")
    add("--tiny", action="store_true", help="shrink random weights, to time all but the encoder")
    add("--corpus", choices=["kmhas", "beep", "sample"], help="by default, a generated one")
    add("--data", help="a local copy of the corpus, which is K-MHaS unless --corpus names another")
    # The paper's size would take days on a CPU, where compiling does not make Trainer faster.
    has_gpu = torch.cuda.is_available()
    add("--rows", type=int, default=78977 if has_gpu else 2240, help="training rows")
    add("--scored-rows", type=int, help="rows in valid and in test; by default, as in the paper")
    add("--join", type=int, default=1, help="comments a row, for timing long rows")
    add("--epochs", type=int, default=4 if has_gpu else 1)
    add("--batch-size", type=int, default=32)
    add("--max-length", type=int, default=128)
    add(
        "--recipes", nargs="+", default=["default", "paper"], help="the ratios are to each of these"
    )
    add(
        "--peers",
        nargs="*",
        default=list(SETTINGS) if has_gpu else ["grouped"],
        choices=list(SETTINGS),
    )
    options = parser.parse_args()
    if options.rows <= WARM_UP_STEPS * options.batch_size and options.epochs == 1:
        parser.error(f"--rows must fill more than the {WARM_UP_STEPS} batches that are not timed")
    return options


def split_sizes(options: argparse.Namespace) -> dict[str, int]:
    sizes = {"train": options.rows, "valid": options.rows // 9, "test": options.rows * 5 // 18}
    if options.scored_rows:
        sizes |= dict.fromkeys(("valid", "test"), options.scored_rows)
    return sizes


def commands(
    options: argparse.Namespace, encoder: Path, data: dict[str, str], folder: Path
) -> dict[str, list[str]]:
    sizes = {key: getattr(options, key) for key in ("epochs", "batch_size", "max_length")}
    ours = kmhas_command(encoder, data, *(f"train.{key}={value}" for key, value in sizes.items()))
    job = {"encoder": str(encoder), "data": data, "lr": 2e-5, "warmup": 0, **sizes}
    return {r: [*ours, f"recipe={r}", f"run_dir={folder / r}"] for r in options.recipes} | {
        name: [
            "-m",
            "benchmarks.peer",
            json.dumps(job | {"setting": name, "folder": str(folder / name)}),
        ]
        for name in options.peers
    }


def measure(name: str, command: list[str], folder: Path) -> dict[str, Any] | None:
    print(f"Running {name}", file=sys.stderr, flush=True)
    usage = timed(command, folder / f"{name}.log", cache=folder / f"{name}-cache")
    if usage is None:
        return None
    speed = json.loads((folder / name / "report.json").read_bytes())["speed"]
    steady_seconds = speed["ms_per_step"] * speed["steps"] / 1000
    return {
        "step": speed["ms_per_step"],
        "rest": usage.seconds - steady_seconds,
        "job": usage.seconds,
        "memory": (speed["peak_gpu_bytes"] or usage.peak_bytes) / 2**30,
    }


def row(name: str, figures: dict[str, Any] | None, ours: dict[str, Any]) -> list[str]:
    if figures is None:
        return [name, "failed", *[""] * (3 + len(ours))]
    ratios = (
        ", ".join(f"{figures[k] / own[k]:.2f}×" for k in ("step", "job")) for own in ours.values()
    )
    shown = f"kmhas, recipe={name}" if name in ours else f"Trainer, {name}"
    return [shown, *(f"{value:.1f}" for value in figures.values()), *ratios]


def write_data(options: argparse.Namespace, directory: Path) -> dict[str, str]:
    if not (options.corpus or options.data):
        return write_synthetic_splits(split_sizes(options), directory, options.join)
    corpus = corpus_of(options.corpus or "kmhas", path=options.data)
    return write_splits(corpus, split_sizes(options), directory, options.join)


def benchmark_encoder(source: str, data: dict[str, str], options: argparse.Namespace) -> Grid:
    texts = corpus_of("files", **data).texts("train")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if options.random_weights or source in SHAPES:
            encoder = random_encoder(source, texts, folder / "encoder", options.tiny)
        else:
            encoder = locate(configure(encoder=source)[0].encoder).path
        lengths = tokenizer_of(encoder).encode(texts, options.max_length).lengths
        tokens = lengths.mean() * options.batch_size
        jobs = commands(options, encoder, data, folder)
        results = {name: measure(name, command, folder) for name, command in jobs.items()}
        least, rates = floor(encoder, tokens)
        hardware.release_memory()
    ours = {recipe: results[recipe] for recipe in options.recipes}
    if not all(ours.values()):
        raise SystemExit("kmhas failed")
    header = [
        "",
        "ms a step",
        "Start-up and scoring, s",
        "Whole job, s",
        "Peak GiB",
        *(f"Step and job, against {recipe}" for recipe in ours),
    ]
    device = hardware.describe(hardware.choose_device("auto"))
    note = f"{device}; {tokens:.0f} tokens a step; floor {least:.1f} ms ({rates})."
    rows = [row(name, figures, ours) for name, figures in results.items()]
    return Grid(Path(source).name, header, rows, note)


def main() -> None:
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as directory:
        data = write_data(options, Path(directory))
        for source in options.encoder:
            print(to_markdown(benchmark_encoder(source, data, options)), flush=True)


if __name__ == "__main__":
    main()
