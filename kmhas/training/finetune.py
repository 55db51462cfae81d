"""Fine-tuning an encoder. `_run` is the recipe, from top to bottom."""

from dataclasses import replace
from itertools import chain

import torch

from kmhas.config.training import EncoderConfig, FineTuneConfig
from kmhas.corpora.corpus import Corpus
from kmhas.corpora.lineage import Lineage
from kmhas.decision.fitting import Fitter, check_can_fit
from kmhas.decision.rule import DecisionRule
from kmhas.errors import KmhasError
from kmhas.labels.mapping import space_for_head
from kmhas.labels.space import LabelSpace
from kmhas.model.adapters import locate_merged
from kmhas.model.encoders import load_encoder, read_tokenizer
from kmhas.model.heads import start_at_label_frequencies
from kmhas.model.sources import LINEAGE_FILE, MANIFEST_FILE, EncoderFiles, locate
from kmhas.reporting.report import AfterScoring, preload_report_modules
from kmhas.runs import migrations
from kmhas.runs.folds import check_same_fold, pipeline_checksum
from kmhas.runs.lineage import read_lineage
from kmhas.runs.manifest import EncoderOrigin, Manifest, Origin
from kmhas.runs.report import FinishedRun
from kmhas.training.launch import World
from kmhas.training.loop import Schedule
from kmhas.training.objectives import Loss, choose_loss
from kmhas.training.preprocessing import (
    apply_tokenizer_settings,
    build_sample_dataset,
    resize_embeddings,
    select_training_rows,
    start_building_dataset,
)
from kmhas.training.recipe_parts import fit_decisions, parts_left_out
from kmhas.training.run import ActiveRun, active_run, identify
from kmhas.training.stages import (
    lineage_of,
    reserve_disk,
    save_and_report,
    select_implementation,
    train_encoder,
)
from kmhas.training.teacher.fitting import DatasetOptions, create_objective
from kmhas.training.validation import Validation

WEIGHTS = "encoder's weights"  # their checksum's name in a run's identity


def inherited(encoder: EncoderConfig) -> tuple[Lineage, LabelSpace | None]:
    """The rows and the labels that the encoder has been trained on, if it is one of our models."""
    try:
        path = locate(encoder, with_weights=False).path
    except KmhasError:  # raised again once the data has been checked
        return Lineage(), None
    if (path / MANIFEST_FILE).is_file():
        return read_lineage(path), Manifest.read(path).rule.space
    return read_lineage(path) if (path / LINEAGE_FILE).is_file() else Lineage(), None


def fine_tune(
    config: FineTuneConfig,
    corpus: Corpus,
    world: World,
    after_scoring: AfterScoring | None = None,
    loss: Loss | None = None,
) -> FinishedRun | None:
    """None in every process but the main one."""
    space = space_for_head(corpus.space, config.head.name)
    check_can_fit(space, config.recipe)
    gold = corpus.gold("train", space)
    loss = choose_loss(config.recipe.loss, loss, gold, space.multilabel, world.device)
    files = locate_merged(config.encoder)
    if (files.path / MANIFEST_FILE).is_file():
        Manifest.load(files.path)  # which refuses a damaged one
    check_same_fold(files.path, corpus)
    identity = identify(config, corpus, space, {WEIGHTS: files.checksum()})
    with active_run(config, str(config.encoder.name), identity, world) as run:
        if run.finished:
            return FinishedRun.read(run.folder) if world.is_main else None
        return _run(config, corpus, space, loss, files, run, after_scoring)


def _run(
    config: FineTuneConfig,
    corpus: Corpus,
    space: LabelSpace,
    loss: Loss,
    files: EncoderFiles,
    run: ActiveRun,
    after_scoring: AfterScoring | None,
) -> FinishedRun | None:
    recipe, train, settings = config.recipe, config.train, run.identity.settings
    pretrained = read_tokenizer(files, config.encoder)
    rows, notes = select_training_rows(corpus, space, recipe, pretrained, train.max_length)
    pretrained.check_fits(rows.texts)
    tokenizer = run.saved_tokenizer(pretrained) or apply_tokenizer_settings(
        pretrained, [*chain(rows.texts, *rows.synthetic_negatives.values())], settings
    )
    options = DatasetOptions.from_recipe(recipe, train.max_length, settings)
    schedule = Schedule(config.seed, recipe.warmup, recipe.output_lr_factor, recipe.keep == "best")
    objective = create_objective(loss, space, recipe)
    with start_building_dataset(rows, tokenizer, options) as pending_dataset:
        torch.manual_seed(config.seed)
        encoder = load_encoder(files, config.encoder, space, train.max_length, pretrained)
        resize_embeddings(encoder, tokenizer)
        corpus = corpus.noting(*notes, *parts_left_out(encoder, recipe))
        if recipe.prior_bias and encoder.has_bias and not encoder.kept_head:
            start_at_label_frequencies(encoder.output_layer(), rows.labels, space.multilabel)
        reserve_disk(run, encoder, corpus)
        sample = build_sample_dataset(rows, rows.labels, tokenizer, options)
        choice = select_implementation(
            encoder, sample, sample.sequences.ids, objective, train, schedule, run
        )
        preload_report_modules()
        dataset = pending_dataset.result()

    lineage = replace(corpus, lineage=lineage_of(encoder, corpus.lineage)).lineage_after_training()
    pipeline = pipeline_checksum(files.path, corpus)
    origin = Origin(
        EncoderOrigin(str(config.encoder.name), files.hub_id, files.revision, pipeline),
        corpus.describe(lineage),
        list(corpus.notes),
        config.learning_settings() | migrations.retired(settings),
        weights=run.identity.checksums[WEIGHTS],
        continued=encoder.was_classifier,
    )
    manifest = Manifest(
        rule=DecisionRule(space),
        max_length=train.max_length,
        windows=recipe.windows,
        bidirectional=encoder.tokenizer.bidirectional,
        cleaning=config.data.cleaning,
        strip_html=recipe.strip_html,
        origin=origin,
    )

    validation = Validation.of(corpus, encoder.tokenizer, manifest).beside(dataset)
    logits, training = train_encoder(
        encoder, choice, dataset, objective, validation, train, schedule, run
    )
    if not run.world.is_main:
        return None

    fitter = Fitter(space, recipe, migrations.weighs_classes(settings), encoder.has_bias)
    manifest.rule, training = fit_decisions(encoder, fitter, logits, validation.gold, training)
    return save_and_report(run, encoder, manifest, corpus, lineage, training, after_scoring)
