"""Distillation: one model, often of a few layers, learns to give other models' scores."""

from collections.abc import Collection
from dataclasses import asdict, replace
from itertools import chain

import numpy as np
import torch
from msgspec import structs

from kmhas.config import Settings, listed, settings_of
from kmhas.config.training import (
    CUSTOM_LOSS,
    DistillConfig,
    EncoderConfig,
    RecipeConfig,
    TrainConfig,
)
from kmhas.corpora.corpus import Corpus, Tables
from kmhas.corpora.loading import learnable
from kmhas.corpora.split import Split
from kmhas.decision.fitting import Fitter, fit_calibration
from kmhas.decision.rule import DecisionRule
from kmhas.errors import KmhasError
from kmhas.inference.model_data import corpus_for
from kmhas.inference.tuning import without_tuning
from kmhas.model.adapters import locate_merged
from kmhas.model.encoders import Encoder, load_classifier, load_encoder
from kmhas.model.heads import fold_in, start_at_label_frequencies
from kmhas.model.pruning import cut_vocabulary, keep_first_layers
from kmhas.runs.folder import stored_identity
from kmhas.runs.folds import (
    check_fold_is_unseen,
    check_same_fold,
    joint_checksum,
    pipeline_checksum,
)
from kmhas.runs.identity import Identity
from kmhas.runs.manifest import EncoderOrigin, Manifest
from kmhas.runs.migrations import weighs_classes
from kmhas.runs.report import FinishedRun, Training
from kmhas.tables.markup import without_html
from kmhas.tables.text import prepare
from kmhas.training.ensemble import Ensemble
from kmhas.training.finetune import inherited
from kmhas.training.launch import World
from kmhas.training.loop import Schedule
from kmhas.training.objectives import DistillationLoss, Loss, choose_loss
from kmhas.training.preprocessing import (
    apply_tokenizer_settings,
    build_sample_dataset,
    start_building_dataset,
)
from kmhas.training.recipe_parts import fit_decisions, parts_left_out
from kmhas.training.run import ActiveRun, active_run
from kmhas.training.stages import (
    harmless_lines,
    lineage_of,
    reserve_disk,
    save_and_report,
    select_implementation,
    train_encoder,
)
from kmhas.training.student_rows import distinct_comments, unseen_by, with_unlabelled
from kmhas.training.teacher.fitting import DatasetOptions, TrainingRows, create_objective
from kmhas.training.teacher.long_rows import any_passages, select_passages
from kmhas.training.validation import Validation

# In place of the teacher's own. Dropout would only keep a student from matching its teachers.
STUDENT_SETTINGS: Settings = {"encoder.dropout": 0.0, "logit_weight": 0.2}


def distill(
    config: DistillConfig,
    start: EncoderConfig | None,
    given: Collection[str],
    tables: Tables,
    loss: Loss | None,
    world: World,
) -> FinishedRun | None:
    """None in every process but the main one.

    `start` is what `student` names, and `given` are the settings that the user named.
    """
    teachers = Ensemble.load(listed(config.checkpoint), config.ngrams, config.run_dir)
    first, stored = teachers.first, stored_identity(config.run_dir)
    origin, space = first.manifest.origin, first.manifest.rule.space
    corpus = corpus_for(first, config.data, given, tables, "valid")
    if not stored:  # a run goes on as it began
        check_fold_is_unseen(corpus, "the teacher")
        for member in teachers.members.values():
            check_same_fold(member.folder, corpus)
    corpus = learnable(corpus, stored.rows if stored else {})
    train = _as_taught(config.train, config.layers == "all", given, first.manifest, stored)
    config = replace(config, data=corpus.config, train=train)
    loss_name, gold = origin.settings["recipe.loss"], corpus.gold("train", space)
    if loss is not None and not (callable(loss) and loss_name.startswith(CUSTOM_LOSS)):
        raise KmhasError(f"a student learns by its teacher's loss, which is {loss_name}")
    loss = choose_loss(loss_name, loss, gold, space.multilabel, world.device)

    max_length = min(train.max_length, first.manifest.max_length)
    models, others = teachers.checksum(), teachers.lineages()[1:]
    pipelines = [joint_checksum(teachers.pipelines(corpus))]
    settings = origin.settings | config.learning_settings() | {"encoder.lora": None}
    begun = stored.settings if stored else STUDENT_SETTINGS  # a run goes on as it began
    settings |= {key: begun[key] for key in STUDENT_SETTINGS if key in begun}
    if weight := settings.get("logit_weight"):
        loss = DistillationLoss(loss, space.multilabel, weight)
    if start:
        start = replace(start, dropout=settings["encoder.dropout"])
        files = locate_merged(start)
        check_same_fold(files.path, corpus)
        torch.manual_seed(config.seed)
        student = load_encoder(files, start, space, max_length)
        encoder = EncoderOrigin(f"{start.name}-distilled", files.hub_id, files.revision)
        weights = files.checksum()
        models += weights
        pipelines.append(pipeline_checksum(files.path, corpus) or weights)
        others.append(lineage_of(student, inherited(start)[0]))
        settings |= {
            f"encoder.{k}": v for k, v in asdict(start).items() if f"encoder.{k}" in settings
        }
    else:
        model = load_classifier(first.folder, settings["encoder.dropout"])
        student = Encoder(model, first.tokenizer, True, True)
        encoder = structs.replace(origin.encoder, name=f"{origin.encoder.name}-distilled")
    if isinstance(config.layers, int):
        keep_first_layers(student.model, config.layers)
    corpus = unseen_by(corpus, others)
    extra = distinct_comments(config)
    encoder = structs.replace(encoder, pipeline=joint_checksum(pipelines, extra.fingerprints))
    corpus, extra, sources = with_unlabelled(extra, corpus, models, stored)

    checksums = {"teacher's and unlabelled rows' checksum": sources}
    identity = Identity.of(settings, corpus.checksums, checksums)
    with active_run(config, encoder.name, identity, world) as run:
        if run.finished:
            return FinishedRun.read(run.folder) if world.is_main else None
        lines, notes = harmless_lines(corpus, space, bool(settings["recipe.harmless_share"]))
        size = "with every layer" if config.layers == "all" else f"into {config.layers} layers"
        notes.append(f"Distilled {size}, on {len(extra):,} unlabelled comments.")
        if len(teachers) > 1:
            notes.append(f"Its teachers were averaged: {teachers.describe()}.")
        if without_tuning(origin.notes) != origin.notes:
            notes.append("Its teacher's tuning does not hold for it, so tune it again.")
        lineage = corpus.lineage_after_training().having_read(extra.keys)
        origin = structs.replace(
            origin,
            encoder=encoder,
            data=corpus.describe(lineage),
            notes=list(dict.fromkeys([*without_tuning(origin.notes), *notes])),
            settings=settings,
            weights=sources,
            continued=True,
        )
        manifest = structs.replace(
            first.manifest,
            max_length=max_length,
            bidirectional=student.tokenizer.bidirectional,
            origin=origin,
        )
        rule, training = _train(
            config, teachers, student, corpus, extra, lines, loss, manifest, run
        )
        if not world.is_main:
            return None
        manifest = structs.replace(manifest, rule=rule)
        return save_and_report(run, student, manifest, corpus.noting(*notes), lineage, training)


def _train(
    config: DistillConfig,
    teachers: Ensemble,
    student: Encoder,
    corpus: Corpus,
    extra: Split,
    lines: dict[str, list[str]],
    loss: Loss,
    manifest: Manifest,
    run: ActiveRun,
) -> tuple[DecisionRule, Training]:
    """By the teacher's own recipe, so the student also learns its harmless lines and disguises."""
    settings, rule, space = manifest.origin.settings, manifest.rule, manifest.rule.space
    recipe = RecipeConfig(
        **{key: settings[f"recipe.{key}"] for key, _ in settings_of(RecipeConfig)}
    )
    texts = [*corpus.texts("train"), *(prepare(text, manifest.cleaning) for text in extra.texts)]
    texts = list(map(without_html, texts)) if manifest.strip_html else texts
    as_given = [*corpus.split("train").uncleaned, *extra.texts]  # each teacher reads its own way
    gold = corpus.gold("train", space)
    notes = parts_left_out(student, recipe)
    if recipe.learn_passages:
        whole = dict(zip(texts, as_given, strict=True))
        reading = student.tokenizer, manifest.max_length
        unlabelled = any_passages(texts[len(gold) :], *reading)
        labelled, gold, cut_notes = select_passages(texts[: len(gold)], gold, space, *reading)
        texts, notes = [*labelled, *unlabelled], notes + cut_notes
        as_given = [whole.get(text, text) for text in texts]
    every = [*chain(texts, *lines.values())]
    if saved := run.saved_tokenizer(student.tokenizer):
        student.take_tokenizer(saved)
    else:
        tokenizer = student.tokenizer
        tokenizer = (
            apply_tokenizer_settings(tokenizer, every, settings) if config.student else tokenizer
        )
        if config.cut_vocabulary:
            used = np.unique(tokenizer.encode(every, manifest.max_length).ids)
            tokenizer = cut_vocabulary(tokenizer, used)
        student.take_tokenizer(tokenizer)
    if recipe.prior_bias and student.has_bias and not student.kept_head:
        start_at_label_frequencies(student.output_layer(), gold, space.multilabel)
    reserve_disk(run, student, corpus)

    scores = run.cached("teacher-scores", lambda: teachers.scores(as_given, corpus, run.world))
    labels, targets = rule.decide(scores), scores.copy()
    labels[: len(gold)], targets[: len(gold)] = gold, (gold + scores[: len(gold)]) / 2
    schedule = Schedule(config.seed, recipe.warmup, recipe.output_lr_factor, keep_best=False)
    objective, rows = (
        create_objective(loss, space, recipe),
        TrainingRows(texts, labels, lines, space),
    )
    options = DatasetOptions.from_recipe(recipe, manifest.max_length, settings)
    with start_building_dataset(rows, student.tokenizer, options) as pending_dataset:
        sample = build_sample_dataset(rows, targets, student.tokenizer, options)
        choice = select_implementation(
            student, sample, sample.sequences.ids, objective, config.train, schedule, run
        )
        dataset = replace(pending_dataset.result(), targets=targets)

    validation = Validation.of(corpus, student.tokenizer, manifest).beside(dataset)
    logits, training = train_encoder(
        student, choice, dataset, objective, validation, config.train, schedule, run
    )
    training.notes += notes
    # No teacher's thresholds are for the mean of them all, or give another model its precision.
    if len(teachers) > 1 or recipe.wanted_precision:
        fitter = Fitter(space, recipe, weighs_classes(settings), student.has_bias)
        return fit_decisions(student, fitter, logits, validation.gold, training)
    # The student keeps the teacher's rule, so it needs the teacher's calibration too.
    if recipe.calibrate:
        calibration = fit_calibration(logits, validation.gold, space, student.has_bias)
        fold_in(student.output_layer(), calibration.scale, calibration.shifts)
    return rule, training


def _as_taught(
    train: TrainConfig,
    whole: bool,
    given: Collection[str],
    teacher: Manifest,
    stored: Identity | None,
) -> TrainConfig:
    """With the teacher's own length, and for a student that keeps every layer, its own rate."""
    longest = teacher.max_length
    if "train.max_length" not in given:
        train = replace(
            train, max_length=stored.settings["train.max_length"] if stored else longest
        )
    elif train.max_length > longest and not stored:
        raise KmhasError(f"train.max_length is more than the model's own, which is {longest}")
    if whole and "train.lr" not in given:
        train = replace(train, lr=teacher.origin.settings["train.lr"])
    return train
