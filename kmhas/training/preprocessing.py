"""From labelled texts to a training dataset: on a background thread, and through the sweep's cache.

Nothing here depends on the seed, the learning rate or the encoder's weights.
"""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from kmhas.background import run_in_background
from kmhas.config import Settings
from kmhas.config.training import RecipeConfig
from kmhas.corpora.corpus import Corpus
from kmhas.labels.space import LabelSpace
from kmhas.model.encoders import Encoder
from kmhas.model.repair import build_extended_json, nearest_ids
from kmhas.model.tokenizer import TextTokenizer
from kmhas.preprocessing_cache import get_active_cache
from kmhas.runs import migrations
from kmhas.tables.markup import without_html
from kmhas.training.dataset import Dataset
from kmhas.training.stages import harmless_lines
from kmhas.training.teacher.fitting import DatasetOptions, TrainingRows, build_dataset
from kmhas.training.teacher.long_rows import select_passages
from kmhas.training.teacher.ngrams import limit_blas_threads

PARITY_SAMPLE_SIZE = 64
MAX_LENGTH_CANDIDATE_COUNT = 256


@dataclass(frozen=True)
class _SelectedRows:
    rows: TrainingRows
    notes: list[str]


@dataclass(frozen=True)
class _TokenizerJson:
    content: str


@dataclass(frozen=True)
class _EmbeddingRows:
    indices: list[int]  # for each token, the pretrained row that initializes it


def select_training_rows(
    corpus: Corpus,
    space: LabelSpace,
    recipe: RecipeConfig,
    tokenizer: TextTokenizer,
    max_length: int,
) -> tuple[TrainingRows, list[str]]:
    """Strip HTML, replace long rows with passages and add synthetic negatives, as `recipe` asks.

    Returns:
        The rows, and the report's notes about them.
    """

    def select_rows() -> _SelectedRows:
        texts, labels = corpus.texts("train"), corpus.gold("train", space)
        texts = list(map(without_html, texts)) if recipe.strip_html else texts
        negatives, notes = harmless_lines(corpus, space, bool(recipe.harmless_share))
        if recipe.learn_passages:
            texts, labels, passage_notes = select_passages(
                texts, labels, space, tokenizer, max_length
            )
            notes += passage_notes
        return _SelectedRows(TrainingRows(texts, labels, negatives, space), notes)

    enabled_stages = recipe.strip_html, bool(recipe.harmless_share), recipe.learn_passages
    data = corpus.texts("train"), corpus.gold("train", space), space
    inputs = data, enabled_stages, tokenizer, max_length
    selected = get_active_cache().get_or_compute(_SelectedRows, inputs, select_rows)
    return selected.rows, selected.notes


def apply_tokenizer_settings(
    pretrained: TextTokenizer, texts: list[str], settings: Settings
) -> TextTokenizer:
    """Add the normalization rules, and tokens for the characters of `texts`, as the recipe asks."""
    rules = migrations.tokenizer_rules(settings) if settings["recipe.undo_disguises"] else None
    vocabulary_texts = None
    if settings["recipe.repair_vocabulary"]:
        vocabulary_texts = [*texts, "".join(migrations.added_characters(settings))]
    if rules is None and vocabulary_texts is None:
        return pretrained
    extended = get_active_cache().get_or_compute(
        _TokenizerJson,
        (pretrained, rules, vocabulary_texts),
        lambda: _TokenizerJson(build_extended_json(pretrained, rules, vocabulary_texts)),
    )
    return pretrained.with_json(extended.content)


def resize_embeddings(encoder: Encoder, tokenizer: TextTokenizer) -> None:
    """Call `encoder.take_tokenizer`, and cache its search for similar tokens."""
    pretrained = encoder.tokenizer
    if tokenizer is not pretrained:
        rows = get_active_cache().get_or_compute(
            _EmbeddingRows,
            (pretrained, tokenizer),
            lambda: _EmbeddingRows(nearest_ids(pretrained, tokenizer)),
        )
        encoder.take_tokenizer(tokenizer, rows.indices)


@contextmanager
def start_building_dataset(
    rows: TrainingRows, tokenizer: TextTokenizer, options: DatasetOptions
) -> Iterator[Future[Dataset]]:
    """Run `build_dataset` in the background. Leaving the block cancels unfinished work."""
    cache = get_active_cache()

    def get_dataset() -> Dataset:
        return cache.get_or_compute(
            options.dataset_type,
            (rows, tokenizer, options),
            lambda: build_dataset(rows, tokenizer, options, cache),
        )

    with limit_blas_threads(), run_in_background(get_dataset) as dataset:
        yield dataset


def build_sample_dataset(
    rows: TrainingRows, targets: np.ndarray, tokenizer: TextTokenizer, options: DatasetOptions
) -> Dataset:
    """Return a dataset of a few rows, from the shortest to the longest, for the parity check.

    `targets` are the labels or the soft targets of all `rows`.
    """
    by_length = np.argsort([*map(len, rows.texts)], kind="stable")
    ranks = np.linspace(0, len(by_length) - 1, min(len(by_length), PARITY_SAMPLE_SIZE))
    indices = by_length[ranks.round().astype(int)]
    # The row with the most characters may have few tokens.
    candidates = by_length[-MAX_LENGTH_CANDIDATE_COUNT:]
    sequences = tokenizer.encode([rows.texts[index] for index in candidates], options.max_length)
    indices[-1] = candidates[sequences.lengths.argmax()]
    sample = TrainingRows(
        [rows.texts[index] for index in indices],
        rows.labels[indices],
        {category: texts[:1] for category, texts in rows.synthetic_negatives.items()},
        rows.space,
    )
    return replace(build_dataset(sample, tokenizer, options), targets=targets[indices])
