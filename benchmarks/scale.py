"""Time what is not an encoder: reading and tokenizing a file, the teacher, the report, LexCheck."""

import argparse
import csv
import resource
import tempfile
import time
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.harness import corpus_of, seconds, tokenizer_of
from kmhas.arguments import configure
from kmhas.baselines.lexicon import lexcheck, load_lexicon
from kmhas.corpora.corpus import Corpus
from kmhas.decision.rule import DecisionRule
from kmhas.model.batching import Layout, Sequences, shuffled_batches
from kmhas.model.network import Network
from kmhas.model.tokenizer import TextTokenizer
from kmhas.reporting.report import ScoredSplit, build_report, write_report
from kmhas.runs.identity import Identity
from kmhas.runs.manifest import EncoderOrigin
from kmhas.runs.report import About, Training
from kmhas.training.dataset import Batch, Dataset
from kmhas.training.teacher.fitting import DatasetOptions, TrainingRows, build_dataset
from kmhas.training.teacher.harmless_lines import choose_lines
from kmhas.training.teacher.ngrams import limit_blas_threads

REPORT_ROWS, TEACHER_ROWS, STEPS = 22_000, 79_000, 1000


def write_repeated(corpus: Corpus, rows: int, path: Path) -> None:
    labels = map(",".join, corpus.space.named(corpus.gold("test", corpus.space)))
    pairs = islice(cycle(zip(corpus.texts("test"), labels, strict=True)), rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        writer.writerows((f"{text} {number}", label) for number, (text, label) in enumerate(pairs))


def read_and_tokenize(path: Path, tokenizer: TextTokenizer) -> None:
    corpus = corpus_of(str(path))
    for split in corpus.splits:
        tokenizer.encode(corpus.texts(split), 128)


def taught(corpus: Corpus, tokenizer: TextTokenizer) -> Dataset:
    texts = list(islice(cycle(corpus.texts("train")), TEACHER_ROWS))
    gold = np.resize(corpus.gold("train", corpus.space), (TEACHER_ROWS, len(corpus.space)))
    recipe, lines = configure()[0].recipe, choose_lines(texts, gold, corpus.space)
    rows = TrainingRows(texts, gold, lines, corpus.space)
    with limit_blas_threads():
        return build_dataset(rows, tokenizer, DatasetOptions.from_recipe(recipe, 128, {}))


class _PackedAsForAGpu(Network):
    few_shapes = True

    def lay_out(self, sequences: Sequences) -> Layout:
        return self.pack(sequences)


def collate_batches(dataset: Dataset) -> None:
    """The host's part of a step, which must keep ahead of a GPU."""
    network = _PackedAsForAGpu()
    for step, rows in enumerate(shuffled_batches(len(dataset), 32, 0, 0)[:STEPS]):
        dataset.collate(network, Batch(rows, [0, step]), np.arange(len(rows)))


def report_seconds(corpus: Corpus, folder: Path) -> float:
    rule, rng = DecisionRule(corpus.space), np.random.default_rng(0)
    texts = list(islice(cycle(corpus.texts("test")), REPORT_ROWS))
    gold = np.resize(corpus.gold("test", corpus.space), (REPORT_ROWS, len(corpus.space)))
    outcomes = rule.outcomes(rule.scores(rng.normal(6 * gold - 4, 2)), gold)
    split = partial(ScoredSplit, "test", texts, [{}] * len(texts), rule, outcomes)
    scored = [split(explain=lambda rows: [[]] * len(rows), probe=lambda: None)]
    model = About(encoder=EncoderOrigin("noise"), device="")
    build = partial(
        build_report, Identity({}, {}), corpus, corpus.lineage, scored, model, Training()
    )
    return seconds(lambda: write_report(folder, build(), scored))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a local copy of K-MHaS")
    parser.add_argument("--otam", help="a local copy of OTAM")
    parser.add_argument("--encoder", default="google-bert/bert-base-multilingual-cased")
    options = parser.parse_args()
    corpus = corpus_of("kmhas", path=options.data)
    tokenizer = tokenizer_of(options.encoder)
    with tempfile.TemporaryDirectory() as scratch:
        for rows in (100_000, 1_000_000):
            path = Path(scratch, "rows.csv")
            write_repeated(corpus, rows, path)
            taken = seconds(partial(read_and_tokenize, path, tokenizer))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
            print(f"Reading and tokenizing {rows:,} rows: {taken:.1f} s, peak {peak:.2f} GiB")
        print(f"The report on {REPORT_ROWS:,} rows: {report_seconds(corpus, Path(scratch)):.1f} s")
    start, dataset = time.perf_counter(), taught(corpus, tokenizer)
    print(f"Tokens and teacher for {TEACHER_ROWS:,} rows: {time.perf_counter() - start:.1f} s")
    print(f"Laying out a batch: {1000 * seconds(partial(collate_batches, dataset)) / STEPS:.2f} ms")
    otam = corpus_of("otam", path=options.otam)
    texts = [text for split in otam.splits for text in otam.texts(split)]
    terms = load_lexicon(None, otam.config)
    print(f"LexCheck on all of OTAM: {seconds(partial(lexcheck, texts, terms)):.1f} s")


if __name__ == "__main__":
    main()
