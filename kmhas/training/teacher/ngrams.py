"""A linear model on character n-grams, and what each character tells it about each label.

The n-grams are found with numpy, as scikit-learn's vectorizers do not say where one occurs.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from joblib import cpu_count
from scipy import sparse
from threadpoolctl import threadpool_limits

from kmhas.background import map_in_threads, raise_if_cancelled
from kmhas.preprocessing_cache import NO_CACHE, PreprocessingCache
from kmhas.training.teacher.batched_products import map_with_batched_products
from kmhas.training.teacher.logistic import fit_label

LONGEST = 4
SPACE = 0  # the code of any white space
MAX_THREADS = 8  # for attributions, where each holds a few arrays as long as the corpus
BLOCK_SIZE = 1 << 16  # characters, so that the intermediate arrays stay in the CPU cache


@dataclass(frozen=True)
class Characters:
    """All the texts end to end, without letter case, and with a space on each side of each."""

    codes: np.ndarray  # [characters]
    starts: np.ndarray  # [texts], the place of each one's first character

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        points = np.frombuffer(f" {'  '.join(texts)} ".encode("utf-32-le"), np.uint32)
        alphabet = np.flatnonzero(np.bincount(points))
        folded = [char.strip().lower() for char in map(chr, alphabet)]
        code_of = np.zeros(alphabet[-1] + 1, np.int32)
        code_of[alphabet] = np.unique(folded, return_inverse=True)[1]
        sizes = np.array([len(text) + 2 for text in texts])
        return cls(code_of[points], np.cumsum(sizes) - sizes + 1)

    def rows(self) -> np.ndarray:
        """[characters], the text that each belongs to."""
        sizes = np.diff(self.starts, append=len(self.codes) + 1)
        return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)


class _Ngrams(NamedTuple):
    """Those of one length, by the character at which each starts."""

    ids: np.ndarray  # [characters]
    shares: np.ndarray  # [characters], the part of the weight that each letter carries; 0 if none
    columns: slice  # their place among all the lengths' n-grams


@dataclass(frozen=True)
class _Parameters:
    weights: np.ndarray  # [labels, n-grams]
    biases: np.ndarray  # [labels]


@dataclass(frozen=True)
class NgramModel:
    characters: Characters
    ngrams: list[_Ngrams]
    parameters: _Parameters

    @classmethod
    def fit(
        cls,
        characters: Characters,
        labels: np.ndarray,
        solver: Callable | None = None,
        cache: PreprocessingCache = NO_CACHE,
    ) -> Self:
        """Fit one logistic regression for each label. Call it within `limit_blas_threads`.

        Args:
            characters: The texts. Those after the first `len(labels)` are only scored.
            labels: Indicators, [rows, labels].
            solver: An earlier release's solver, for a run that it began.
            cache: Where jobs that fit the same rows share the weights.
        """
        ngrams, presence = _features(characters, len(labels))

        def fit_parameters() -> _Parameters:
            if solver:
                fits = [fit_label(presence, column, solver) for column in labels.T]
            else:
                fits = map_with_batched_products(fit_label, presence, list(labels.T))
            weights, biases = zip(*fits, strict=True)
            return _Parameters(np.stack(weights), np.array(biases, np.float32))

        inputs = characters, labels, solver is None
        return cls(characters, ngrams, cache.get_or_compute(_Parameters, inputs, fit_parameters))

    def attributions(self, cuts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Attributions, [spans, labels], and biases, [labels].

        Each array in `cuts` holds one tokenization's span starts. The results are concatenated.
        A text's logit is the bias plus its spans' attributions.
        """
        weights, biases = self.parameters.weights, self.parameters.biases
        attributions = np.empty((sum(map(len, cuts)), len(biases)), np.float32)
        is_letter = self.characters.codes != SPACE

        def attribute_label(label: int) -> None:
            prefix_sums = self._compute_prefix_sums(weights[label], is_letter)
            spans = [np.diff(prefix_sums.take(cut), append=prefix_sums[-1]) for cut in cuts]
            attributions[:, label] = np.concat(spans)

        map_in_threads(attribute_label, range(len(biases)), min(MAX_THREADS, cpu_count()))
        return attributions, biases

    def _compute_prefix_sums(self, weights: np.ndarray, is_letter: np.ndarray) -> np.ndarray:
        """Return, for each character and for the end, the sum of the attributions before it."""
        prefix_sums = np.zeros(len(is_letter) + 1)
        for start in range(0, len(is_letter), BLOCK_SIZE):
            # N-grams that start just before the block reach into it.
            block = slice(max(start - LONGEST, 0), start + BLOCK_SIZE)
            by_character, carried = np.zeros((2, len(is_letter[block])), np.float32)
            # An n-gram reaches the n characters from its start, so the longest are spread first.
            for reach, ngrams in reversed(list(enumerate(self.ngrams))):
                carried += weights[ngrams.columns].take(ngrams.ids[block]) * ngrams.shares[block]
                by_character[reach:] += carried[: len(carried) - reach]
            sums = prefix_sums[start : block.stop + 1]
            sums[1:] = (by_character * is_letter[block])[start - block.start :]
            np.cumsum(sums, out=sums)
        return prefix_sums


def limit_blas_threads() -> AbstractContextManager:
    """Make dot products single-threaded, so that a fit does not depend on the core count.

    Call it on the main thread: it can deadlock with another thread's import of an extension.
    """
    return threadpool_limits(1, "blas")


def ngram_logits(texts: Sequence[str], gold: np.ndarray, others: Sequence[str]) -> np.ndarray:
    """[others, labels], each label against the rest, by a model that is fitted on `texts`."""
    characters = Characters.of([*texts, *others])
    with limit_blas_threads():
        sums, biases = NgramModel.fit(characters, gold).attributions([characters.starts])
    return sums[len(texts) :] + biases


def _features(characters: Characters, rows: int) -> tuple[list[_Ngrams], sparse.csr_matrix]:
    """The n-grams by length, and which of them each of the first `rows` texts holds."""
    ngrams, presences, first = [], [], 0
    for ids, shares, presence in _find_ngrams(characters):
        ngrams.append(_Ngrams(ids, shares, slice(first, first + presence.shape[1])))
        presences.append(presence[:rows])
        first += presence.shape[1]
    return ngrams, sparse.hstack(presences, format="csr")


def _find_ngrams(characters: Characters) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """For each length, those that lie within a word and its spaces, in two texts or more.

    It gives their ids and shares, and their presence, [texts, n-grams].
    """
    codes, rows, texts = characters.codes, characters.rows(), len(characters.starts)
    places = np.arange(len(codes) - 1, dtype=np.int32)
    ids = np.zeros_like(places)
    for length in range(1, LONGEST + 1):
        raise_if_cancelled()
        last = codes[places + length - 1]
        numbered = pa.array(ids * np.int64(codes.max() + 1) + last).dictionary_encode()
        ids, kinds = numbered.indices.to_numpy(), len(numbered.dictionary) + 1
        cells = (rows[places], ids)
        repeats = sparse.csr_matrix((np.ones(len(ids), np.float32), cells), shape=(texts, kinds))
        common = (repeats.getnnz(axis=0) > 1)[ids]
        letters = length - (codes[places] == SPACE).astype(np.int8) - (last == SPACE) * (length > 1)
        counted = common & (letters > 0)
        used = np.bincount(ids[counted], minlength=kinds) > 0
        used[-1] = True  # a column of zeros, so that there is always one
        all_ids, shares = np.zeros(len(codes), np.int32), np.zeros(len(codes), np.float32)
        all_ids[places[counted]] = (np.cumsum(used, dtype=np.int32) - 1)[ids[counted]]
        if counted.any():  # a text's repeats of an n-gram count as one, and share its weight
            shares[places[counted]] = 1 / (
                repeats[cells[0][counted], ids[counted]].A1 * letters[counted]
            )
        yield all_ids, shares, repeats[:, np.flatnonzero(used)].sign()
        grows = common & ((last != SPACE) | (length == 1))
        places, ids = places[grows], ids[grows]
