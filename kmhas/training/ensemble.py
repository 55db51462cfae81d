"""The models that a student learns from, whose scores are averaged."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from kmhas.corpora.corpus import Corpus
from kmhas.corpora.lineage import Lineage
from kmhas.decision.fitting import fit_calibration
from kmhas.decision.rule import DecisionRule
from kmhas.errors import KmhasError
from kmhas.inference.predictor import Predictor
from kmhas.labels.space import LabelSpace
from kmhas.model.heads import from_one_against_rest
from kmhas.model.sources import MANIFEST_FILE, model_folder, own_record
from kmhas.preprocessing_cache import NO_CACHE, get_active_cache
from kmhas.reporting.report import score_texts
from kmhas.runs.folds import pipeline_checksum
from kmhas.runs.lineage import read_lineage
from kmhas.runs.manifest import Manifest
from kmhas.training.launch import World
from kmhas.training.teacher.ngrams import ngram_logits

log = logging.getLogger(__name__)


class Member(NamedTuple):
    source: str
    folder: Path
    manifest: Manifest


@dataclass(frozen=True)
class _TeacherScores:
    scores: np.ndarray


@dataclass(frozen=True)
class Ensemble:
    first: Predictor  # on the CPU; it gives the student its data, its labels and its recipe
    members: dict[str, Member]  # by checksum
    ngrams: bool

    @classmethod
    def load(cls, checkpoints: Sequence[str], ngrams: bool, run_dir: str | None = None) -> Self:
        sources = [own for checkpoint in checkpoints for own in _sources(checkpoint, run_dir)]
        first, members = Predictor.load(sources[0], "cpu"), dict[str, Member]()
        for source in sources:
            model = Predictor.load(source, "cpu") if members else first
            _check_can_teach(model, first, source)
            members.setdefault(model.checksum(), Member(source, model.folder, model.manifest))
        return cls(first, members, ngrams)

    def __len__(self) -> int:
        return len(self.members) + self.ngrams

    def checksum(self) -> str:
        return "".join(self.members)

    def pipelines(self, corpus: Corpus) -> list[str]:
        return [pipeline_checksum(own.folder, corpus) or key for key, own in self.members.items()]

    def lineages(self) -> list[Lineage]:
        return [read_lineage(member.folder) for member in self.members.values()]

    def describe(self) -> str:
        names = [member.manifest.origin.encoder.name for member in self.members.values()]
        return ", ".join(names) + (", and character n-grams for half" if self.ngrams else "")

    def scores(self, texts: list[str], corpus: Corpus, world: World) -> np.ndarray:
        """[texts, labels], in the first model's order. The n-grams are fitted on `corpus`."""
        space = self.first.manifest.rule.space
        parts = [
            _score_member(member, checksum, texts, space, world)
            for checksum, member in self.members.items()
        ]
        if self.ngrams:
            train, valid = (corpus.split(name).uncleaned for name in ("train", "valid"))
            logits = ngram_logits(train, corpus.gold("train", space), valid + texts)
            on_valid, logits = np.split(
                from_one_against_rest(logits, space.multilabel), [len(valid)]
            )
            calibration = fit_calibration(on_valid, corpus.gold("valid", space), space)
            # Encoders err alike, so the n-grams weigh as much as all of them together.
            parts = [np.mean(parts, axis=0), DecisionRule(space).scores(calibration(logits))]
        return np.mean(parts, axis=0)


def _score_member(
    member: Member, checksum: str, texts: list[str], space: LabelSpace, world: World
) -> np.ndarray:
    """Load one teacher, and score `texts` with it.

    Each chunk is sharded over the ranks, so no rank waits in a collective for long.
    """

    def compute_scores() -> _TeacherScores:
        if member.manifest.format == "hf":
            model = Predictor.load(member.source, world.device.type, world.precision)
        else:
            model = Predictor.load(member.source, "cpu", "auto")
        scores = score_texts(texts, lambda chunk: np.concat(world.map_shards(model.scores, chunk)))
        return _TeacherScores(scores[:, [model.labels.index(name) for name in space.names]])

    # A rank that missed the cache would wait in a collective for one that hit it.
    cache = get_active_cache() if world.size == 1 else NO_CACHE
    inputs = checksum, texts, space, world.description
    return cache.get_or_compute(_TeacherScores, inputs, compute_scores).scores


def _sources(checkpoint: str, run_dir: str | None) -> list[str]:
    """A sweep's folder stands for its finished runs, with the best on validation first."""
    folder = model_folder(Path(checkpoint))
    models = [] if own_record(folder) else sorted(folder.glob(f"*/model/{MANIFEST_FILE}"))

    own = Path(run_dir, "model").resolve() if run_dir else None
    origins = {
        f.parent: Manifest.read(f.parent).origin for f in models if f.parent.resolve() != own
    }

    def score(model: Path) -> float:
        return origins[model].scores.get("valid", {}).get("f1_macro") or 0

    # Students that were saved beside their teachers do not join them.
    teachers = [model for model, origin in origins.items() if "layers" not in origin.settings]
    ranked = sorted(teachers or origins, key=score, reverse=True)
    for model in ranked:
        log.info("A teacher: %s", model.parent)
    return list(map(str, ranked)) or [checkpoint]


def _check_can_teach(model: Predictor, first: Predictor, source: str) -> None:
    manifest, space = model.manifest, first.manifest.rule.space
    if model is first and manifest.origin.data is None:
        raise KmhasError(f"{source} was trained elsewhere; fine-tune it here first")
    if model is first and manifest.format != "hf":
        raise KmhasError(f"{model.folder} is an {manifest.format} export; distill from the run")
    if model is not first:
        manifest.check_stands_alone()
    if not space.same_labels(manifest.rule.space) or space.is_turned(manifest.rule.space):
        raise KmhasError(
            f"the teachers must have the same labels and kind of head, but {first.folder} has "
            f"{', '.join(first.labels)}, and {source} has {', '.join(model.labels)}"
        )
