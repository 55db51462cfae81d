"""The stages that the jobs on an encoder share: from the dataset to the report."""

import logging
import shutil
from dataclasses import replace

import numpy as np
import torch

from kmhas.config.training import TrainConfig
from kmhas.corpora.corpus import Corpus
from kmhas.corpora.lineage import Lineage
from kmhas.files import staged, write_json
from kmhas.inference.torch_backend import TorchBackend
from kmhas.labels.space import LabelSpace
from kmhas.model.encoders import Encoder
from kmhas.model.lora import add_adapters, merge_adapters
from kmhas.model.paths import network_for
from kmhas.model.sources import LINEAGE_FILE, MANIFEST_FILE
from kmhas.reporting.report import AfterScoring, build_report, score_split, write_report
from kmhas.runs.lineage import write_lineage
from kmhas.runs.manifest import Manifest
from kmhas.runs.report import FinishedRun, Training
from kmhas.runs.rows import write_rows
from kmhas.runs.state import Progress
from kmhas.training.cached_encoding import CachingPredictor
from kmhas.training.dataset import Dataset
from kmhas.training.loop import Schedule, Trainer
from kmhas.training.objectives import Objective
from kmhas.training.run import ActiveRun
from kmhas.training.step.fallback import Choice, choose_path
from kmhas.training.step.optimizer import OptimizerSettings
from kmhas.training.step.self_check import SelfCheck
from kmhas.training.step.step import TrainingStep
from kmhas.training.teacher.harmless_lines import choose_lines
from kmhas.training.validation import Validator

log = logging.getLogger(__name__)

BYTES_A_PREDICTION = 1000  # generous, as it only sizes the room that is reserved on disk


def harmless_lines(
    corpus: Corpus, space: LabelSpace, wanted: bool
) -> tuple[dict[str, list[str]], list[str]]:
    """The bundled lines to train on, by kind, and the report's note about them."""
    lines = (
        choose_lines(corpus.texts("train"), corpus.gold("train", space), space) if wanted else {}
    )
    count, kinds = sum(map(len, lines.values())), ", ".join(filter(lines.get, lines))
    note = f"Also trained on {count:,} bundled, model-written harmless lines ({kinds})."
    if wanted and not count:
        log.info("No harmless lines are added: they need Korean rows with a harmless label")
    return lines, [note] if count else []


def lineage_of(encoder: Encoder, known: Lineage) -> Lineage:
    """A classifier with no rows on record was trained on some that we cannot know."""
    return (
        replace(known, complete=False)
        if encoder.was_classifier and not len(known.trained)
        else known
    )


def reserve_disk(run: ActiveRun, encoder: Encoder, corpus: Corpus) -> None:
    """The last resume state holds the weights once, and so does the saved model."""
    scored = corpus.sizes["valid"] + corpus.sizes["test"]
    size = 2 * encoder.model.get_memory_footprint() + BYTES_A_PREDICTION * scored
    run.world.on_main(lambda: run.reserve_disk(size))


def select_implementation(
    encoder: Encoder,
    sample: Dataset,
    token_ids: np.ndarray,
    objective: Objective,
    train: TrainConfig,
    schedule: Schedule,
    run: ActiveRun,
) -> Choice:
    """Add any LoRA adapters, and return the fastest step that passes the parity check.

    The check compiles the kernels. It runs on a few rows of `sample`, whose tokens are all in
    `token_ids`.
    """
    if encoder.lora:
        add_adapters(encoder.model, encoder.lora)
    progress, settings = (
        run.saved_progress(),
        OptimizerSettings.of(train, schedule.output_lr_factor),
    )
    check = SelfCheck(encoder.model, token_ids, sample, objective, settings, run.world)
    stored_path = progress.path if progress and progress.step else None
    return choose_path(check, stored_path, train.capture, train.fused)


def train_encoder(
    encoder: Encoder,
    choice: Choice,
    dataset: Dataset,
    objective: Objective,
    validation: Validator,
    train: TrainConfig,
    schedule: Schedule,
    run: ActiveRun,
) -> tuple[np.ndarray, Training]:
    """Leaves the kept weights in `encoder`, and returns their outputs on validation."""
    settings, model = OptimizerSettings.of(train, schedule.output_lr_factor), encoder.model
    progress, world = run.saved_progress() or Progress(), run.world
    progress.path, progress.notes = choice.path, [*dict.fromkeys([*progress.notes, *choice.notes])]
    torch.cuda.empty_cache()  # the parity check's models

    encoder.freeze()
    network = network_for(choice.path, model, validation.tokens)
    log.info("Training on %d rows by the %s path, into %s", len(dataset), choice.path, run.folder)
    step = TrainingStep(network, dataset, objective, settings, world, choice.captured, choice.adamw)
    trainer = Trainer(step, train, replace(run, tokenizer=encoder.tokenizer), progress)
    logits = trainer.fit(validation, schedule)
    encoder.model = network.stock_model()
    if encoder.lora:
        merge_adapters(encoder.model)
    return logits, trainer.summary()


def save_and_report(
    run: ActiveRun,
    encoder: Encoder,
    manifest: Manifest,
    corpus: Corpus,
    lineage: Lineage,
    training: Training,
    after_scoring: AfterScoring | None = None,
) -> FinishedRun:
    """The report is scored by what `kmhas.load` would build from the saved folder."""
    write_lineage(run.folder, lineage)
    write_rows(run.folder, corpus.tables)
    with staged(run.folder / "model") as partial:
        encoder.save(partial, manifest.max_length)
        shutil.copyfile(run.folder / LINEAGE_FILE, partial / LINEAGE_FILE)
        manifest.save(partial)
    backend = TorchBackend.of(encoder.model, run.world.device, run.world.precision)
    folder = run.folder / "model"
    saved = CachingPredictor(folder, Manifest.read(folder), encoder.tokenizer, backend)
    rule = saved.manifest.rule
    scored = [score_split(corpus, name, rule, saved.scores) for name in ("valid", "test")]
    if after_scoring:
        after_scoring(run.folder, rule, saved.scores)
    report = build_report(run.identity, corpus, lineage, scored, saved.about(), training)
    saved.manifest.origin.scores = {name: split.metrics for name, split in report.splits.items()}
    write_json(saved.folder / MANIFEST_FILE, saved.manifest)
    return write_report(run.folder, report, scored)
