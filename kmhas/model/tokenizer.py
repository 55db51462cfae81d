"""From texts to token ids: the one path that training, evaluation and prediction share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from operator import not_
from pathlib import Path

import numpy as np
from tokenizers import Encoding, PreTokenizedString, Tokenizer

from kmhas.background import raise_if_cancelled
from kmhas.errors import KmhasError
from kmhas.files import read_json, write_json
from kmhas.model.batching import Sequences
from kmhas.model.respelling import may_respell, without_intersections, without_rules

TEXTS_AT_ONCE = 10_000  # the library's encodings are far larger than the ids that we keep
TEXTS_CHECKED = 2000
LAST_SPECIAL_ID = 4  # in KR-BERT's vocabularies
MOST_UNKNOWN = 0.3  # mBERT, the poorest real fit, has about 0.03


@dataclass
class TextTokenizer:
    backend: Tokenizer
    special_tokens: dict[str, str]  # by transformers' names: pad_token, unk_token and so on
    bidirectional: bool = False

    def __post_init__(self) -> None:
        self.backend.no_padding()
        self.backend.no_truncation()
        added = self.backend.encode("a").special_tokens_mask
        self.lead, self.tail = added.index(0), added[::-1].index(0)
        self._without_rules = without_rules(self.backend)
        self._word_ids = lru_cache(maxsize=1 << 16)(self._split_both_ways)

    def with_json(self, content: str) -> "TextTokenizer":
        """Return a copy whose backend is built from the `content` of a tokenizer.json."""
        return replace(self, backend=Tokenizer.from_str(content))

    def special_id(self, role: str) -> int:
        """-1, which no token has, if the tokenizer lacks this special token."""
        id_ = self.backend.token_to_id(self.special_tokens.get(role, ""))
        return -1 if id_ is None else id_

    def ids(self, texts: Sequence[str]) -> Iterator[list[int]]:
        """Each text's ids, with the special tokens and however long."""
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            chunk = texts[start : start + TEXTS_AT_ONCE]
            if self.bidirectional:
                yield from map(self._bidirectional_ids, chunk)
            else:
                encodings = self._encodings(chunk, Tokenizer.encode_batch_fast)
                # A decoder that was trained elsewhere gives an empty text no token at all.
                yield from (own.ids or [self.special_id("pad_token")] for own in encodings)

    def _encodings(
        self, texts: Sequence[str], encode_batch: Callable[..., list[Encoding]]
    ) -> list[Encoding]:
        """The rules against disguises take half of the time, and few texts need them."""
        raise_if_cancelled()
        if self._without_rules is None:
            return encode_batch(self.backend, texts)
        needed = list(map(may_respell, texts))
        respelled = iter(encode_batch(self.backend, list(compress(texts, needed))))
        plain = iter(encode_batch(self._without_rules, list(compress(texts, map(not_, needed)))))
        return [next(respelled if own else plain) for own in needed]

    def encode(self, texts: Sequence[str], max_length: int) -> Sequences:
        """One sequence a text, truncated."""
        return self.encode_windows(texts, max_length, truncate=True)[0]

    def encode_windows(
        self, texts: Sequence[str], max_length: int, truncate: bool
    ) -> tuple[Sequences, np.ndarray]:
        """The texts' windows, and each text's count of them.

        A text over `max_length` is cut into overlapping ones, or else truncated.
        """
        parts, counts = [], []
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            rows = []
            for ids in self.ids(texts[start : start + TEXTS_AT_ONCE]):
                fits = len(ids) <= max_length
                cut = [ids] if fits else self._windows(ids, max_length, overlap=not truncate)
                rows += cut
                counts.append(len(cut))
            parts.append(Sequences.from_lists(rows))
        return Sequences.join(parts), np.array(counts, dtype=np.int64)

    def encode_with_starts(
        self, texts: Sequence[str], max_length: int
    ) -> tuple[Sequences, np.ndarray]:
        """What `encode` gives, and the character of its text at which each token starts."""
        room, parts, starts = max_length - self.lead - self.tail, [], []
        for first in range(0, len(texts), TEXTS_AT_ONCE):
            chunk, id_rows, start_rows = texts[first : first + TEXTS_AT_ONCE], [], []
            for text, (ids, own) in zip(chunk, self._ids_and_starts(chunk), strict=True):
                end = own[room] if len(own) > room else len(text)
                id_rows.append(
                    ids if len(own) <= room else self._windows(ids, max_length, False)[0]
                )
                start_rows.append([0] * self.lead + own[:room] + [end] * self.tail)
            parts.append(Sequences.from_lists(id_rows))
            starts.append(Sequences.from_lists(start_rows))
        return Sequences.join(parts), Sequences.join(starts).ids

    def _ids_and_starts(self, texts: Sequence[str]) -> Iterator[tuple[list[int], list[int]]]:
        """The starts leave out the special tokens."""
        if self.bidirectional:
            for text in texts:  # a word's pieces are taken to be equally long
                words = [(len(self._word_ids(word)), *span) for word, span, _ in self._words(text)]
                starts = [
                    begin + (end - begin) * i // n for n, begin, end in words for i in range(n)
                ]
                yield self._bidirectional_ids(text), starts
            return
        for encoding in self._encodings(texts, Tokenizer.encode_batch):
            spans = encoding.offsets[self.lead : len(encoding) - self.tail]
            yield encoding.ids, [begin for begin, _ in spans]

    def _windows(self, ids: list[int], max_length: int, overlap: bool) -> list[list[int]]:
        end = len(ids) - self.tail
        lead, body, tail = ids[: self.lead], ids[self.lead : end], ids[end:]
        room = max_length - len(lead) - len(tail)
        last = len(body) - room
        starts = [*range(0, last, room - room // 4), last] if overlap else [0]
        return [lead + body[start : start + room] + tail for start in starts]

    def _words(self, text: str) -> Sequence[tuple[str, tuple[int, int], object]]:
        """Each normalised word, and its span in `text`."""
        parts = PreTokenizedString(text)
        parts.normalize(self.backend.normalizer.normalize)
        self.backend.pre_tokenizer.pre_tokenize(parts)
        return parts.get_splits()

    def _bidirectional_ids(self, text: str) -> list[int]:
        first, last = self.backend.encode("").ids
        words = (word for word, _, _ in self._words(text))
        return [first, *(id_ for word in words for id_ in self._word_ids(word)), last]

    def _split_both_ways(self, word: str) -> list[int]:
        """KR-BERT's rule: of the two greedy splits, the one with the more frequent pieces."""
        forward = [token.id for token in self.backend.model.tokenize(word)]
        if len(word) > self.backend.model.max_input_chars_per_word:
            return forward

        def rank(ids: list[int]) -> list[int]:
            return sorted(id_ for id_ in ids if id_ > LAST_SPECIAL_ID)

        return min(self._split_from_right(word), forward, key=rank)

    def _split_from_right(self, word: str) -> list[int]:
        ids: list[int] = []
        end = len(word)
        while end:
            for start in range(end):
                id_ = self.backend.token_to_id(f"##{word[start:end]}" if start else word[:end])
                if id_ is not None:
                    break
            else:
                return [self.special_id("unk_token")]
            ids.insert(0, id_)
            end = start
        return ids

    def check_fits(self, texts: Sequence[str]) -> None:
        """Refuse to learn from text that the vocabulary mostly cannot spell."""
        sequences = Sequences.from_lists([*self.ids(texts[:: len(texts) // TEXTS_CHECKED + 1])])
        words = len(sequences.ids) - len(sequences) * (self.lead + self.tail)
        if not words:
            raise KmhasError("the training comments are blank: they hold no tokens")
        unknown = np.count_nonzero(sequences.ids == self.special_id("unk_token")) / words
        if unknown > MOST_UNKNOWN:
            raise KmhasError(
                f"the tokenizer does not fit this text: {unknown:.0%} of its tokens are unknown; "
                "choose an encoder for the text's language"
            )

    def save(self, folder: Path, max_length: int) -> None:
        (folder / "tokenizer.json").write_text(self.backend.to_str(pretty=True), encoding="utf-8")
        settings = {
            # The generic class takes tokenizer.json as it is; BERT's would rebuild the normaliser.
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_max_length": max_length,
            "model_input_names": ["input_ids", "attention_mask"],
        }
        write_json(folder / "tokenizer_config.json", settings | self.special_tokens)

    @classmethod
    def load(cls, folder: Path, bidirectional: bool) -> "TextTokenizer":
        settings = read_json(folder / "tokenizer_config.json")
        special = {key: token for key, token in settings.items() if key.endswith("_token")}
        description = without_intersections((folder / "tokenizer.json").read_text("utf-8"))
        return cls(Tokenizer.from_buffer(description.encode()), special, bidirectional)
