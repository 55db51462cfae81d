"""The comments that adaptation learns from. They are read twice, and their tokens stay on disk."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import Self

import numpy as np
import xxhash

from kmhas.config.data import UnlabelledConfig
from kmhas.corpora.corpus import Corpus
from kmhas.corpora.loading import HELD_OUT
from kmhas.corpora.split import Split
from kmhas.corpora.unlabelled import first_occurrences, read_unlabelled
from kmhas.errors import KmhasError
from kmhas.files import staged
from kmhas.model.batching import Sequences
from kmhas.model.tokenizer import TextTokenizer
from kmhas.tables.markup import without_html
from kmhas.tables.text import prepare
from kmhas.training.launch import World

MOST_HELD_OUT, ONE_HELD_OUT_IN = 2000, 20
TOKENS_COUNTED_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class CommentPool:
    """The training split's comments, and then the unlabelled ones."""

    corpus: Corpus
    source: UnlabelledConfig
    keys: np.ndarray  # [comments read]
    kept: np.ndarray  # [comments read]
    characters: frozenset[str]
    skipped: Counter[str]

    @classmethod
    def read(cls, corpus: Corpus, source: UnlabelledConfig) -> Self:
        if source.unlabelled and Path(source.unlabelled).is_fifo():
            raise KmhasError("unlabelled= is read twice, so it must be a file and not a pipe")
        train = corpus.split("train")
        parts, characters = [train.keys], set("".join(_as_read(train, corpus)))
        for chunk in read_unlabelled(source):
            parts.append(chunk.keys.copy())
            characters.update("".join(_as_read(chunk, corpus)))
        if source.unlabelled and len(parts) == 1:
            raise KmhasError(f"{source.unlabelled} has no comments")
        keys = np.concat(parts)
        del parts
        scored = np.isin(keys, np.concat([corpus.split(name).keys for name in HELD_OUT]))
        kept = first_occurrences(keys) & ~scored
        if kept.sum() < ONE_HELD_OUT_IN:
            raise KmhasError(f"{kept.sum()} different comments are too few to adapt to")
        skipped = {"comments also in valid or test": scored, "repeated comments": ~kept & ~scored}
        counts = Counter({reason: int(rows.sum()) for reason, rows in skipped.items()})
        return cls(corpus, source, keys, kept, frozenset(characters), +counts)

    def checksum(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.keys[self.kept].data)

    @property
    def unlabelled_keys(self) -> np.ndarray:
        return self.keys[len(self.corpus.split("train")) :]

    @property
    def held_out_count(self) -> int:
        return min(MOST_HELD_OUT, int(self.kept.sum()) // ONE_HELD_OUT_IN)

    def write_tokens(
        self, path: Path, tokenizer: TextTokenizer, max_length: int, world: World
    ) -> np.ndarray:
        """Tokenize in every rank, write the ids in the main one, and return the sequences' lengths.

        The held-out sequences come last, one for each comment.
        """

        def encode_shard(texts: list[str]) -> Sequences:
            return tokenizer.encode_windows(texts, max_length, truncate=False)[0]

        # Those with the lowest hashes are a random sample, whatever the file's order.
        highest = np.sort(self.keys[self.kept])[self.held_out_count - 1]
        chunks = chain([self.corpus.split("train")], read_unlabelled(self.source, "Tokenizing"))
        lengths, held_out, end = [], list[str](), 0
        destination = staged(path) if world.is_main else nullcontext(Path(os.devnull))
        with destination as temporary_path, temporary_path.open("wb") as file:
            for chunk in chunks:
                start, end = end, end + len(chunk)
                self._check_unchanged(np.array_equal(chunk.keys, self.keys[start:end]))
                texts, kept = _as_read(chunk, self.corpus), self.kept[start:end]
                held_out += compress(texts, kept & (chunk.keys <= highest))
                learned = list(compress(texts, kept & (chunk.keys > highest)))
                sequences = Sequences.join(world.map_shards(encode_shard, learned))
                file.write(sequences.ids.tobytes())
                lengths.append(sequences.lengths)
            self._check_unchanged(end == len(self.keys))
            sequences = tokenizer.encode(held_out, max_length)
            file.write(sequences.ids.tobytes())
        return np.concat([*lengths, sequences.lengths])

    def _check_unchanged(self, unchanged: bool) -> None:
        if not unchanged:
            raise KmhasError(f"{self.source.unlabelled} changed while it was read; copy it first")


def map_tokens(path: Path, lengths: np.ndarray, held_out: int) -> tuple[Sequences, Sequences]:
    """The sequences to learn and those held out, from what `write_tokens` wrote and returned."""
    ids, end = np.memmap(path, np.int32, "r"), int(lengths[:-held_out].sum())
    return Sequences(ids[:end], lengths[:-held_out]), Sequences(ids[end:], lengths[-held_out:])


def token_counts(parts: Iterable[Sequences], vocabulary_size: int) -> np.ndarray:
    counts = np.zeros(vocabulary_size, np.int64)
    for ids in (part.ids for part in parts):
        for start in range(0, len(ids), TOKENS_COUNTED_AT_ONCE):
            counts += np.bincount(
                ids[start : start + TOKENS_COUNTED_AT_ONCE], minlength=len(counts)
            )
    return counts


def _as_read(rows: Split, corpus: Corpus) -> list[str]:
    """As fine-tuning will read them."""
    return [without_html(prepare(text, corpus.config.cleaning)) for text in rows.texts]
