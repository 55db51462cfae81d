"""Setting a stored model's operating point, without training it again."""

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from kmhas.config import SPLITS
from kmhas.config.commands import TuneConfig
from kmhas.config.data import DataConfig
from kmhas.corpora.corpus import Corpus, Tables
from kmhas.decision.operating_point import TradeOff
from kmhas.decision.rule import DecisionRule
from kmhas.errors import KmhasError
from kmhas.files import staged, write_text
from kmhas.inference.export import TUNING_FILE, copy_model, finish_export
from kmhas.inference.model_data import corpus_for, model_space, shares_a_file
from kmhas.inference.predictor import Predictor
from kmhas.labels.mapping import shared_maps
from kmhas.model.sources import LINEAGE_FILE, run_folder_of
from kmhas.reporting.grid import print_grids
from kmhas.reporting.report import score_texts
from kmhas.reporting.trade_off import trade_off_grid, trade_off_page
from kmhas.runs.lineage import copy_lineage
from kmhas.runs.migrations import FIRST_WITH_PASSAGES
from kmhas.runs.predictions import predictions_file, read_predictions

log = logging.getLogger(__name__)

FEWEST_ROWS = 50  # with fewer, a precision or recall of 0.9 is uncertain by over 0.08


def tune(config: TuneConfig, given: Collection[str], tables: Tables) -> Path:
    predictor = Predictor.of(config)
    output = Path(config.output).expanduser()
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise KmhasError(f"output={output} exists; tune writes a new folder")
    if output.resolve().is_relative_to(predictor.folder.resolve()):
        raise KmhasError(f"output={output} is inside the checkpoint; choose another folder")
    corpus = corpus_for(predictor, _lone_file_as_valid(config.data), given, tables, "valid")
    trade_off = _trade_off(predictor, corpus)
    if config.wanted_recall:
        point, goal = trade_off.point_for_recall(config.wanted_recall), "recall"
    elif config.wanted_precision and config.wanted_precision <= trade_off.precision.max():
        point, goal = trade_off.point_for_precision(config.wanted_precision), "precision"
    else:
        print_grids([trade_off_grid(trade_off, None)])
        raise KmhasError(
            f"a precision of {config.wanted_precision} is out of reach: the most on these rows "
            f"is {trade_off.precision.max():.3f}. Nothing was written"
        )
    notes = [
        f"Its operating point was tuned for {goal} on {trade_off.flagged[-1]:,} rows, where any "
        f"harm had precision {trade_off.precision[point]:.3f} and recall "
        f"{trade_off.recall[point]:.3f}."
    ]
    rows = int(trade_off.flagged[point] if goal == "precision" else trade_off.true_positives[-1])
    if rows < FEWEST_ROWS:
        notes.append(f"That {goal} rests on too few rows ({rows}), so expect another on new text.")
    if not corpus.lineage.complete:
        notes.append("That figure may be too high, as not all of its training rows are on record.")
    # The stored metrics were measured with the old rule, so they are cleared.
    origin = predictor.manifest.origin
    wanted = {
        "tuning rows' checksum": corpus.checksums["valid"],
        "tune.wanted_precision": config.wanted_precision,
        "tune.wanted_recall": config.wanted_recall,
    }
    origin = msgspec.structs.replace(
        origin,
        scores={},
        notes=without_tuning(origin.notes) + notes,
        settings=origin.settings | wanted,
    )
    manifest = msgspec.structs.replace(
        predictor.manifest, rule=trade_off.rule_at(point), origin=origin
    )
    with staged(output) as partial:
        copy_model(predictor, partial, with_weights=True)
        copy_lineage(predictor.folder, partial, corpus.split("valid"))
        finish_export(partial, manifest)
        write_text(partial / TUNING_FILE, trade_off_page(trade_off, point, notes))
    print_grids([trade_off_grid(trade_off, point)])
    print("", *notes, f"The model, and the curve: {output}/tuning.html", sep="\n")
    return output


def without_tuning(notes: list[str]) -> list[str]:
    return [note for note in notes if not note.startswith(("Its operating", "That "))]


def _lone_file_as_valid(data: DataConfig) -> DataConfig:
    files = list(filter(None, (getattr(data, split) for split in SPLITS)))
    if data.name == "files" and len(files) == 1:
        return replace(data, train=None, valid=files[0], test=None)
    return data


def _trade_off(predictor: Predictor, corpus: Corpus) -> TradeOff:
    """On the valid rows that the model was not trained on."""
    rule = replace(predictor.manifest.rule, space=model_space(predictor, corpus))
    if not rule.space.knows_harm:
        raise KmhasError(
            f"which of this model's classes ({', '.join(rule.space.names)}) is harmless? Pass "
            "data.clean_label=NAME, or data.label_map=[ITS:YOURS,...] if the data has other names"
        )
    trained, rows = predictor.manifest.origin.data, corpus.split("valid")
    if trained and shares_a_file(corpus, trained) and not len(corpus.lineage.trained):
        held_out = trained.checksums["valid"], trained.checksums["test"]
        if corpus.checksums["valid"] not in held_out:
            raise KmhasError(
                f"the model was trained on this file, and without its {LINEAGE_FILE} it does not "
                "know on which rows; tune the run's own model, or pass other rows"
            )
    learned = corpus.lineage.trained_on(rows)
    if learned.all():
        raise KmhasError("the model was trained on all of these rows; pass others")
    if learned.any():
        log.warning("Left out %d rows that the model was trained on", learned.sum())
    shared = shared_maps([rule.space, corpus.space])[1].target
    harmful = shared.harmful(corpus.gold("valid", shared))[~learned]
    # The tuned rule goes by the least harmless passage, which another rule or space may not.
    gated = msgspec.structs.replace(predictor.manifest, rule=DecisionRule(rule.space, mode="gated"))
    scores = _stored_scores(predictor, corpus, rule)
    if scores is None:
        scores = score_texts(rows.where(~learned).texts, replace(predictor, manifest=gated).scores)
    else:
        scores = scores[~learned]
    return TradeOff.of(rule, scores, harmful)


def _stored_scores(predictor: Predictor, corpus: Corpus, rule: DecisionRule) -> np.ndarray | None:
    """Those on validation that the run folder holds, if they have the tuned model's harm."""
    manifest, run = predictor.manifest, run_folder_of(predictor.folder)
    trained = manifest.origin.data
    same_rows = trained and trained.checksums["valid"] == corpus.checksums["valid"]
    by_harm = rule == manifest.rule and rule.space.head in ("multilabel", "binary")
    if not (same_rows and by_harm and manifest.format_version >= FIRST_WITH_PASSAGES):
        return None
    if not (run and predictions_file(run, "valid").is_file()):
        return None
    return read_predictions(run, "valid", rule.space, with_scores=True).scores
