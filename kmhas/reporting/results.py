"""What a comparison counts as one result: a run, or the folds of one cross-validation pooled."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from kmhas.config import Settings
from kmhas.metrics.outcomes import Outcomes
from kmhas.metrics.records import Part
from kmhas.reporting.sections import breakdown_parts
from kmhas.runs.folds import shared_by_folds
from kmhas.runs.predictions import read_predictions
from kmhas.runs.report import FinishedRun, Report

log = logging.getLogger(__name__)

PER_FOLD_KEYS = ("data.fold", "train rows' checksum", "valid rows' checksum", "test rows' checksum")


@dataclass
class Result:
    report: Report
    folders: list[Path]
    folds: list[Report] = field(default_factory=list)  # if it pools several runs

    @property
    def seed(self) -> int | None:
        return self.report.provenance.seed

    @property
    def is_evaluation(self) -> bool:
        return "checkpoint" in self.report.flat_identity

    @property
    def rows_name(self) -> str:
        if not self.folds:
            return self.report.split
        done, wanted = len(self.folds), self.report.identity.settings["data.folds"]
        return f"{done} folds pooled" if done == wanted else f"{done} of {wanted} folds pooled"

    @property
    def rows_checksum(self) -> str:
        reports = self.folds or [self.report]
        return " ".join(report.provenance.data.checksums[report.split] for report in reports)

    @cached_property
    def breakdowns(self) -> dict[str, Mapping[str, Part]]:
        return breakdown_parts(self.report.scores)

    def model_settings(self) -> Settings:
        """All that decides the model, whether this run trained it or only scored it."""
        report, origin = self.report, self.report.model
        if not self.is_evaluation:
            flat = report.identity.flat() | {"precision": report.precision}
            return {k: v for k, v in flat.items() if not (self.folds and k in PER_FOLD_KEYS)}
        if not (
            origin and origin.data and origin.weights
        ):  # too little is recorded to group it by seed
            checkpoint = {"model's checksum": report.flat_identity["checkpoint"]}
            return (origin.settings if origin else {}) | checkpoint
        checksums = {
            "train rows' checksum": origin.data.checksums["train"],
            "encoder's weights": origin.weights,
        }
        return {"format": report.provenance.format} | origin.settings | checksums

    def outcomes(self, with_scores: bool = False) -> Outcomes:
        space, split = self.report.rule.space, self.report.split
        parts = [read_predictions(folder, split, space, with_scores) for folder in self.folders]
        arrays = ((part.gold, part.predicted, part.scores) for part in parts)
        gold, predicted, scores = map(np.concat, zip(*arrays, strict=True))
        return Outcomes(gold, predicted, scores, space.multilabel)


def pool_folds(runs: Iterable[FinishedRun]) -> Iterator[Result]:
    """The folds' test rows are scored together, so that each row counts once."""
    studies: dict[str, dict[int, FinishedRun]] = defaultdict(dict)
    for run in runs:
        settings = run.report.identity.settings
        if settings.get("data.folds"):
            first = studies[_study(run.report)].setdefault(settings["data.fold"], run)
            if first is not run:
                log.info("%s repeats %s, and is left out", run.folder, first.folder)
        else:
            yield Result(run.report, [run.folder])
    for by_fold in studies.values():
        from kmhas.reporting.report import summarise  # which is slow to import

        folds = [run for _, run in sorted(by_fold.items())]
        result = Result(
            folds[0].report, [run.folder for run in folds], [run.report for run in folds]
        )
        pooled = summarise(result.outcomes(with_scores=True), result.report.rule.space)
        result.report = replace(result.report, splits={"test": pooled})
        yield result


def _study(report: Report) -> str:
    """The same for all the folds of a cross-validation, and for no other run."""
    identity, pipeline = report.identity, report.provenance.encoder.pipeline
    checksums = {key: own for key, own in identity.checksums.items() if key not in PER_FOLD_KEYS}
    # Each fold's teacher or adapted encoder has other weights, so how it was made stands for them.
    start = [identity.rows.get("pool"), pipeline] if pipeline else sorted(checksums.items())
    return json.dumps([shared_by_folds(identity.settings), start, report.rule.space.names])
