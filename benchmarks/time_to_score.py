"""The seconds until kmhas has the best validation micro F1 that Trainer reaches in four epochs."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.harness import corpus_of, kmhas_command, timed, write_splits
from kmhas.arguments import configure
from kmhas.model import hardware
from kmhas.model.sources import locate
from kmhas.reporting.grid import Grid, to_markdown
from kmhas.runs.report import FinishedRun

EPOCHS = 4
TEST_ROWS = 32  # the test split plays no part, but a job needs one
# The default recipe's own rate and warm-up, so that the peer is a fair one.
PEER = {"epochs": EPOCHS, "batch_size": 32, "max_length": 128, "lr": 5e-5, "warmup": 0.1}


def run(name: str, command: list[str], folder: Path) -> float:
    usage = timed(command, folder / f"{name}.log", cache=folder / f"{name}-cache")
    if usage is None:
        raise SystemExit(f"{name} failed")
    return usage.seconds


def peer_epochs(
    setting: str, encoder: Path, data: dict[str, str], folder: Path
) -> list[tuple[float, float]]:
    """Each epoch's score, and the seconds from the start of the process until it was known."""
    job = PEER | {"encoder": str(encoder), "data": data, "setting": setting}
    start = time.time()
    run("peer", ["-m", "benchmarks.peer", json.dumps(job | {"folder": f"{folder}/peer"})], folder)
    validations = json.loads((folder / "peer/report.json").read_bytes())["validations"]
    return [(score, moment - start) for score, moment in validations]


def our_job(epochs: int, encoder: Path, data: dict[str, str], folder: Path) -> tuple[float, float]:
    """A whole job's score, by thresholds that were fitted on other rows, and its seconds."""
    name = f"kmhas-{epochs}"
    command = kmhas_command(encoder, data, f"train.epochs={epochs}", f"run_dir={folder / name}")
    seconds = run(name, command, folder)
    return FinishedRun.read(folder / name).report.selection_score("f1_micro") or 0, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default="mbert", help="a preset, a hub id or a folder")
    parser.add_argument("--data", help="a local copy of K-MHaS")
    parser.add_argument("--peer", default="grouped", help="one of benchmarks.peer's settings")
    options = parser.parse_args()
    corpus = corpus_of("kmhas", path=options.data)
    encoder = locate(configure(encoder=options.encoder)[0].encoder).path
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = write_splits(corpus, corpus.sizes | {"test": TEST_ROWS}, folder)
        theirs = peer_epochs(options.peer, encoder, data, folder)
        target, their_seconds = max(theirs, key=lambda epoch: epoch[0])
        results = {f"Trainer, epoch {n} of {EPOCHS}": own for n, own in enumerate(theirs, 1)}
        note = f"kmhas did not reach {target:.4f}."
        for epochs in range(1, EPOCHS + 1):
            score, seconds = our_job(epochs, encoder, data, folder)
            results[f"kmhas, train.epochs={epochs}"] = score, seconds
            if score >= target:
                note = f"kmhas reached {target:.4f} {their_seconds / seconds:.2f}× sooner."
                break
    rows = [[name, f"{score:.4f}", f"{seconds:.0f}"] for name, (score, seconds) in results.items()]
    note = f"{hardware.describe(hardware.choose_device('auto'))}. {note}"
    print(to_markdown(Grid(options.encoder, ["", "Validation micro F1", "Seconds"], rows, note)))


if __name__ == "__main__":
    main()
