"""The jobs that the shell and Python both run. Those that learn give None but in the main process.

Imports wait until a job runs, so that `--help` and a mistake in the settings answer at once.
"""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kmhas import composing
from kmhas.config import absolute
from kmhas.config.commands import CompareConfig, InspectConfig
from kmhas.config.training import (
    NEURAL_METHODS,
    AdaptConfig,
    BaselineConfig,
    DistillConfig,
    EncoderConfig,
    FineTuneConfig,
    encoder_at,
)

if TYPE_CHECKING:
    from kmhas.corpora.corpus import Tables
    from kmhas.runs.report import Adaptation, FinishedRun
    from kmhas.training.objectives import Loss

log = logging.getLogger(__name__)


def train(config: FineTuneConfig, tables: Tables, loss: Loss | None = None) -> FinishedRun | None:
    from kmhas.studies import beep, two_step
    from kmhas.training.finetune import fine_tune, inherited
    from kmhas.training.launch import launched
    from kmhas.training.run import corpus_to_learn

    with launched(config.train.device, config.train.precision, config.train.timeout) as world:
        corpus = corpus_to_learn(config, tables, *inherited(config.encoder))
        job = two_step.fine_tune_in_two_steps if config.two_step else fine_tune
        return job(config, corpus, world, beep.contest_writer(config.data), loss)


def adapt(config: AdaptConfig, tables: Tables) -> Adaptation | None:
    from kmhas.training.adapt import adapt
    from kmhas.training.finetune import inherited
    from kmhas.training.launch import launched
    from kmhas.training.run import corpus_to_learn

    with launched(config.train.device, config.train.precision, config.train.timeout) as world:
        return adapt(config, corpus_to_learn(config, tables, *inherited(config.encoder)), world)


def baseline(config: BaselineConfig, given: Collection[str], tables: Tables) -> FinishedRun | None:
    from kmhas.baselines.running import run_baseline
    from kmhas.corpora.lineage import Lineage
    from kmhas.studies import beep
    from kmhas.training.launch import launched
    from kmhas.training.run import corpus_to_learn

    # A sweep gives every method the same settings, so these are reported and not refused.
    for key in sorted(key for key in given if not config.uses(key)):
        log.warning("method=%s does not use %s", config.method, key)
    train = config.train
    where = (train.device, train.precision) if config.method in NEURAL_METHODS else ("cpu", "fp32")
    with launched(*where, train.timeout) as world:
        corpus = corpus_to_learn(config, tables, Lineage())
        return run_baseline(config, corpus, world, beep.contest_writer(config.data))


def distill(
    config: DistillConfig, given: Collection[str], tables: Tables, loss: Loss | None = None
) -> FinishedRun | None:
    from kmhas.training.distill import distill
    from kmhas.training.launch import launched

    start = _student(config.student)
    if start and start.source == config.student and Path(str(start.source)).exists():
        config = replace(config, student=absolute(start.source))
    with launched(config.train.device, config.train.precision, config.train.timeout) as world:
        return distill(config, start, given, tables, loss, world)


def _student(source: str | None) -> EncoderConfig | None:
    if source in composing.presets("encoder"):
        composed = composing.compose("train", FineTuneConfig, [f"encoder={source}"])
        return composing.typed(composed, FineTuneConfig).encoder
    return encoder_at(source) if source else None


def compare(config: CompareConfig) -> list[dict[str, Any]]:
    from kmhas.reporting.comparison import compare
    from kmhas.studies.published import published_for

    return compare(config, published_for)


def inspect(config: InspectConfig, tables: Tables) -> Path:
    from kmhas.corpora.lineage import Lineage
    from kmhas.corpora.loading import load_as_cut
    from kmhas.files import check_can_write
    from kmhas.reporting.inspection import inspect_corpus
    from kmhas.runs.lineage import splits_to_keep

    if config.output:
        check_can_write(Path(config.output).expanduser(), config.overwrite)
    corpus = load_as_cut(config.data, tables, Lineage(), like=splits_to_keep(config.data))
    tokenizer = None
    if config.encoder.source:
        from kmhas.model.encoders import load_tokenizer

        tokenizer = load_tokenizer(config.encoder)
    return inspect_corpus(corpus, tokenizer, config.max_length, config.output)
