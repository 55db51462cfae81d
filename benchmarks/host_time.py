"""Time a default job without its optimizer steps, beside another checkout of kmhas.

The checkouts run in alternating time slices, so that both see the same load on a shared machine.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from joblib import cpu_count

from benchmarks.harness import corpus_of, kmhas_command, random_encoder
from benchmarks.synthetic_corpus import write_synthetic_splits
from kmhas.reporting.grid import Grid, to_markdown

SPLIT_SIZES = {"train": 78_977, "valid": 8_776, "test": 21_939}  # K-MHaS's
TIME_SLICE_SECONDS = 0.4
RUN_WITHOUT_STEPS = """
import gc
gc.disable()  # the command defers collections too, before these imports
from kmhas.commands.cli import main
from kmhas.training.step.step import TrainingStep
gc.enable()
TrainingStep.__call__ = lambda *_: None
main()
"""


def time_interleaved(
    checkouts: list[Path], arguments: list[str], directory: Path
) -> list[tuple[float, list[float]]]:
    """Run kmhas from each checkout.

    Returns:
        For each, the wall seconds that it was given in all, and until each report was written.
    """
    directory.mkdir()
    processes, elapsed = [], [0.0] * len(checkouts)
    report_times: list[dict[Path, float]] = [{} for _ in checkouts]
    try:
        for index, checkout in enumerate(checkouts):
            command = [sys.executable, "-c", RUN_WITHOUT_STEPS, *arguments]
            command.append(f"run_dir={directory / str(index)}")
            with (directory / f"{index}.log").open("w") as log:
                processes.append(subprocess.Popen(command, cwd=checkout, stdout=log, stderr=log))
            processes[-1].send_signal(signal.SIGSTOP)
        while any(process.poll() is None for process in processes):
            for index, process in enumerate(processes):
                offset = elapsed[index] - time.time()
                process.send_signal(signal.SIGCONT)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(TIME_SLICE_SECONDS)
                process.send_signal(signal.SIGSTOP)
                elapsed[index] = offset + time.time()
                if process.returncode:
                    raise SystemExit((directory / f"{index}.log").read_text()[-2000:])
                for report in directory.glob(f"{index}/[!.]*/report.json"):
                    report_times[index].setdefault(report, offset + report.stat().st_mtime)
    finally:
        for process in processes:
            process.kill()
    return [
        (total, sorted(times.values())) for total, times in zip(elapsed, report_times, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="another checkout")
    parser.add_argument("--encoder", default="base", help="a shape, or a directory's vocabulary")
    parser.add_argument("--data", help="a copy of K-MHaS; by default, a generated corpus")
    options = parser.parse_args()
    checkouts = [options.baseline, Path(__file__).parents[1]]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if options.data:
            files = {s: str(Path(options.data, f"kmhas_{s}.txt").absolute()) for s in SPLIT_SIZES}
        else:
            files = write_synthetic_splits(SPLIT_SIZES, directory)
        texts = corpus_of("files", **files).texts("train")
        encoder = random_encoder(options.encoder, texts, directory / "encoder", tiny=True)
        arguments = kmhas_command(encoder, files, "train.device=cpu")[2:]
        jobs = time_interleaved(checkouts, arguments, directory / "job")
        sweeps = time_interleaved(checkouts, [*arguments, "-m", "seed=1,2,3"], directory / "sweep")
    seconds = {
        "One job": [total for total, _ in jobs],
        "Each later job of a sweep": [(times[-1] - times[0]) / 2 for _, times in sweeps],
    }
    rows = [
        [name, f"{baseline:.1f}", f"{current:.1f}", f"{current / baseline:.2f}"]
        for name, (baseline, current) in seconds.items()
    ]
    header = ["", "Baseline, s", "This checkout, s", "Ratio"]
    print(to_markdown(Grid("Time outside the steps", header, rows, f"{cpu_count()} cores.")))


if __name__ == "__main__":
    main()
