"""Fitting the n-gram teacher, and giving each token its share of the teacher's logits.

The teacher reads plain text only. A disguised token's share is that of the plain characters that it
stands for, so the encoder learns to see through the disguise token by token.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from kmhas.background import map_in_threads, run_in_background
from kmhas.config import Settings
from kmhas.config.training import RecipeConfig
from kmhas.decision.rule import DecisionRule
from kmhas.labels.space import LabelSpace
from kmhas.model.batching import Sequences
from kmhas.model.disguise_rules import disguise
from kmhas.model.heads import from_one_against_rest
from kmhas.model.tokenizer import TextTokenizer
from kmhas.preprocessing_cache import NO_CACHE, PreprocessingCache
from kmhas.runs import migrations
from kmhas.training.dataset import Dataset
from kmhas.training.objectives import Loss, Objective
from kmhas.training.teacher.harmless_lines import QUOTING, DatasetWithLines
from kmhas.training.teacher.ngrams import SPACE, Characters, NgramModel
from kmhas.training.teacher.objective import TeacherDataset, TeacherObjective
from kmhas.training.teacher.phrases import Phrases, word_chances

MOST_DISGUISED = 12_000  # texts; their words are already more than a run draws
LONGEST_DISGUISED = 500  # characters of each
MOST_LINES_FITTED = 0.15  # for each comment; with more, the teacher learns little but their style
EASY_LINE_CHANCE = 0.1  # a line is drawn in proportion to its score of harm plus this


class _Tokens(NamedTuple):
    """Texts' tokens, with their places among the plain texts' `Characters`."""

    sequences: Sequences
    cuts: np.ndarray  # [tokens], the first character whose attribution goes to this token
    within: np.ndarray  # [tokens], the character in which each starts


@dataclass(frozen=True)
class TrainingRows:
    texts: list[str]
    labels: np.ndarray  # [texts, labels], indicators
    synthetic_negatives: dict[str, list[str]]  # the bundled harmless lines, by category
    space: LabelSpace


@dataclass(frozen=True)
class DatasetOptions:
    """The settings that a dataset depends on."""

    max_length: int
    has_teacher: bool
    phrases_per_row: float
    synthetic_negative_fraction: float
    obfuscated_fraction: float
    retired_settings: Settings  # those of a run that an earlier release began

    @classmethod
    def from_recipe(cls, recipe: RecipeConfig, max_length: int, settings: Settings) -> Self:
        return cls(
            max_length,
            _has_teacher(recipe),
            recipe.teacher_phrases,
            recipe.harmless_share,
            recipe.disguised_share,
            migrations.retired(settings),
        )

    @property
    def dataset_type(self) -> type[Dataset]:
        return TeacherDataset if self.has_teacher else DatasetWithLines


def _has_teacher(recipe: RecipeConfig) -> bool:
    return bool(recipe.teacher_evidence or recipe.teacher_phrases)


def create_objective(loss: Loss, space: LabelSpace, recipe: RecipeConfig) -> Objective:
    """Return the objective for the dataset that `build_dataset` gives with this recipe."""
    if _has_teacher(recipe):
        return TeacherObjective(loss, space.multilabel, recipe.teacher_evidence)
    return Objective(loss)


def build_dataset(
    rows: TrainingRows,
    tokenizer: TextTokenizer,
    options: DatasetOptions,
    cache: PreprocessingCache = NO_CACHE,
) -> Dataset:
    """Fit the n-gram teacher, if there is one, and tokenize the rows.

    Args:
        rows: The labelled texts and the synthetic negatives.
        tokenizer: The one that the model is trained with.
        options: The other settings that the result depends on.
        cache: Where jobs with different tokenizers share the teacher's weights.
    """
    negatives, space = rows.synthetic_negatives, rows.space
    # The lines that quote a slur come last and are not fitted, or the teacher would excuse slurs.
    fitted = [text for name, texts in negatives.items() if name != QUOTING for text in texts]
    if len(fitted) > (max_fitted := int(MOST_LINES_FITTED * len(rows.texts))):
        random.Random(0).shuffle(fitted)
    texts = [*rows.texts, *fitted, *negatives.get(QUOTING, [])]
    negative_label = np.array([name == space.clean for name in space.names])
    fractions = options.phrases_per_row, options.synthetic_negative_fraction
    if not options.has_teacher:
        uniform_cdf = np.linspace(0, 1, len(texts) - len(rows.texts) + 1)[1:]
        sequences = tokenizer.encode(texts, options.max_length)
        return DatasetWithLines(sequences, rows.labels, *fractions, uniform_cdf, negative_label)

    labels = np.vstack([rows.labels, np.tile(negative_label, (min(len(fitted), max_fitted), 1))])
    solver = migrations.teacher_solver(options.retired_settings)
    characters = Characters.of(texts)
    encoders = [_plain, _disguised] if options.obfuscated_fraction else [_plain]
    with run_in_background(lambda: NgramModel.fit(characters, labels, solver, cache)) as model:
        versions = map_in_threads(
            lambda encode: encode(texts, characters, tokenizer, options.max_length),
            encoders,
            thread_count=len(encoders),
        )
        sequences, attributions, biases, phrases = _attribute_tokens(
            model.result(), versions, space, tokenizer, options
        )
    negative_tokens = sequences.indices(np.arange(len(rows.texts), len(texts)))
    logits = np.add.reduceat(attributions[negative_tokens.ids], negative_tokens.starts) + biases
    cdf = np.cumsum(space.harm(DecisionRule(space).scores(logits)) + EASY_LINE_CHANCE)
    return TeacherDataset(
        sequences, rows.labels, *fractions, cdf / cdf[-1:], negative_label,
        attributions, biases, phrases,
    )  # fmt: skip


def _attribute_tokens(
    model: NgramModel,
    versions: list[_Tokens],
    space: LabelSpace,
    tokenizer: TextTokenizer,
    options: DatasetOptions,
) -> tuple[Sequences, np.ndarray, np.ndarray, Phrases]:
    """Attribute the teacher's logits to the tokens of the texts and of their obfuscated copies.

    Returns:
        The sequences, their tokens' attributions, the teacher's biases, and the phrase sampler.
    """
    characters, max_length = model.characters, options.max_length
    attributions, biases = (
        from_one_against_rest(values, space.multilabel)
        for values in model.attributions([version.cuts for version in versions])
    )
    sequences = Sequences.join([version.sequences for version in versions])
    special = np.zeros(len(sequences.ids), bool)
    for step in range(-tokenizer.tail, tokenizer.lead):
        special[sequences.starts + step] = True
    attributions[special] = 0  # else [SEP] would be credited with the text that was truncated

    words, weights = _words(
        versions, characters, special, attributions, options.obfuscated_fraction
    )
    lead, tail = np.split(np.flatnonzero(special[: sequences.lengths[0]]), [tokenizer.lead])
    return (
        sequences,
        attributions,
        biases,
        Phrases(words, np.cumsum(weights), lead, tail, max_length),
    )


def _plain(
    texts: Sequence[str], characters: Characters, tokenizer: TextTokenizer, max_length: int
) -> _Tokens:
    sequences, starts = tokenizer.encode_with_starts(texts, max_length)
    starts = np.maximum.accumulate(starts + np.repeat(characters.starts, sequences.lengths))
    return _Tokens(sequences, starts, starts)


def _disguised(
    texts: Sequence[str], characters: Characters, tokenizer: TextTokenizer, max_length: int
) -> _Tokens:
    rng = random.Random(0)
    chosen = sorted(rng.sample(range(len(texts)), min(len(texts), MOST_DISGUISED)))
    sizes, copies = np.ones(len(characters.codes), np.int32), []
    for row in chosen:
        cells, start = disguise(texts[row][:LONGEST_DISGUISED], rng), characters.starts[row]
        copies.append("".join(cells))
        sizes[start : start + len(cells)] = list(map(len, cells))
    cell_starts: Any = np.cumsum(sizes) - sizes  # with its own type, mypy takes minutes below
    sequences, starts = tokenizer.encode_with_starts(copies, max_length)
    starts = starts + np.repeat(cell_starts[characters.starts[chosen]], sequences.lengths)
    starts = np.maximum.accumulate(starts)
    within = np.searchsorted(cell_starts, starts, "right") - 1
    return _Tokens(sequences, within + (starts > cell_starts[within]), within)


def _words(
    versions: Sequence[_Tokens],
    characters: Characters,
    special: np.ndarray,
    attributions: np.ndarray,
    disguised_share: float,
) -> tuple[Sequences, np.ndarray]:
    """Each word's tokens and probability. A disguised word takes the plain word's weight."""
    word_of = np.cumsum(characters.codes == SPACE, dtype=np.int32)
    count, tokens = int(word_of[-1]) + 1, np.flatnonzero(~special)
    numbers = np.concat([word_of[own.within] + at * count for at, own in enumerate(versions)])
    numbers, sizes = np.unique(numbers[tokens], return_counts=True)
    is_plain, by_number = numbers < count, np.zeros(count)
    plain = Sequences(tokens[: sizes[is_plain].sum()], sizes[is_plain])
    by_number[numbers[is_plain]] = word_chances(plain, versions[0].sequences.ids, attributions)
    chances = by_number[numbers % count]
    for part, share in ((is_plain, 1 - disguised_share), (~is_plain, disguised_share)):
        chances[part] *= share / (chances[part].sum() or 1)
    return Sequences(tokens, sizes), chances
