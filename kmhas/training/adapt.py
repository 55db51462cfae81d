"""Going on with an encoder's pre-training, on the user's own comments (Gururangan et al. 2020)."""

from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from msgspec import structs

from kmhas.config.training import AdaptConfig
from kmhas.corpora.corpus import Corpus
from kmhas.corpora.split import Split
from kmhas.errors import KmhasError
from kmhas.files import staged, write_json
from kmhas.inference.torch_backend import TorchBackend
from kmhas.labels.space import BINARY
from kmhas.model.adapters import locate_merged
from kmhas.model.anatomy import is_decoder
from kmhas.model.encoders import Encoder, load_encoder, load_masked_lm, read_config
from kmhas.model.repair import extend_tokenizer, korean_characters, nearest_ids
from kmhas.model.respelling import respelling_rules
from kmhas.model.sources import ADAPTED_FILE, EncoderFiles
from kmhas.model.word_head import WordHead
from kmhas.reporting.adaptation import write_adaptation
from kmhas.reporting.report import provenance
from kmhas.runs.folds import check_same_fold, joint_checksum, pipeline_checksum
from kmhas.runs.identity import Identity
from kmhas.runs.lineage import write_lineage
from kmhas.runs.manifest import EncoderOrigin, Origin
from kmhas.runs.report import About, Adaptation, AdaptationReport, HeldOut
from kmhas.training.comment_pool import CommentPool, map_tokens, token_counts
from kmhas.training.finetune import WEIGHTS
from kmhas.training.launch import World
from kmhas.training.loop import Schedule
from kmhas.training.masked_words import (
    MaskedDataset,
    MaskedObjective,
    MaskedValidation,
    word_losses,
)
from kmhas.training.run import CACHE_MARK, ActiveRun, active_run
from kmhas.training.stages import lineage_of, reserve_disk, select_implementation, train_encoder

MASKED_SHARE = 0.2
WARMUP = 0.06
FRESH_HEAD_LR_FACTOR = 10


def adapt(config: AdaptConfig, corpus: Corpus, world: World) -> Adaptation | None:
    """None in every process but the main one."""
    files = locate_merged(config.encoder)
    if files.path.is_dir() and is_decoder(read_config(files.path)):
        raise KmhasError(f"adapt takes encoders, and {config.encoder.source} is a decoder")
    check_same_fold(files.path, corpus)
    pool = CommentPool.read(corpus, config)
    checksums = {WEIGHTS: files.checksum(), "comments' checksum": pool.checksum()}
    identity = Identity.of(config.learning_settings(), corpus.checksums, checksums)
    with active_run(config, f"{config.encoder.name}-adapted", identity, world) as run:
        if not run.finished:
            _run(config, pool, files, run)
        return Adaptation.read(run.folder) if world.is_main else None


def _run(config: AdaptConfig, pool: CommentPool, files: EncoderFiles, run: ActiveRun) -> None:
    corpus, train, world = pool.corpus, config.train, run.world
    torch.manual_seed(config.seed)
    encoder = load_encoder(files, config.encoder, BINARY, train.max_length)
    published = encoder.tokenizer
    if (mask_id := published.special_id("mask_token")) < 0:
        raise KmhasError(f"{config.encoder.source} has no mask token, so it cannot be adapted")
    published.check_fits(corpus.texts("train"))
    # The vocabulary is repaired first, so that the new syllables learn.
    characters = chain(pool.characters, korean_characters())
    tokenizer = run.saved_tokenizer(published) or extend_tokenizer(
        published, respelling_rules(), characters
    )
    encoder.take_tokenizer(tokenizer)
    reserve_disk(run, encoder, corpus)

    path = run.folder / f"tokens{CACHE_MARK}int32"
    lengths = run.cached(
        "lengths", lambda: pool.write_tokens(path, tokenizer, train.max_length, world)
    )
    learned, held_out = map_tokens(path, lengths, pool.held_out_count)
    counts = token_counts((learned, held_out), tokenizer.backend.get_vocab_size())
    special = tokenizer.lead, tokenizer.tail
    masks = max(1, round(MASKED_SHARE * (learned.lengths.mean() - sum(special))))
    dataset, scored = (
        MaskedDataset(own, np.zeros((len(own), 0)), mask_id, special, masks)
        for own in (learned, held_out)
    )

    head = WordHead(
        encoder.model.config.hidden_size, encoder.model.get_input_embeddings().embedding_dim, counts
    )
    stock = load_masked_lm(files, config.encoder)
    is_published = stock is not None and head.take_weights(stock, nearest_ids(published, tokenizer))
    del stock
    objective = MaskedObjective(word_losses, head, masks)
    validation = MaskedValidation(scored, objective, np.union1d(head.tokens, [mask_id]))
    before = run.cached("loss-before", lambda: _loss(encoder, validation, world))
    schedule = Schedule(config.seed, WARMUP, 1 if is_published else FRESH_HEAD_LR_FACTOR, True)
    choice = select_implementation(
        encoder, dataset, validation.tokens, objective, train, schedule, run
    )
    after, training = train_encoder(
        encoder, choice, dataset, objective, validation, train, schedule, run
    )
    if not world.is_main:
        return

    lineage = lineage_of(encoder, corpus.lineage).extended(Split.of([]), corpus.cut_to)
    lineage = lineage.having_read(pool.keys[pool.kept])
    data = replace(corpus, skipped=corpus.skipped + pool.skipped).describe(lineage)
    start = pipeline_checksum(files.path, corpus) or run.identity.checksums[WEIGHTS]
    pipeline = joint_checksum([start], pool.unlabelled_keys)
    source = EncoderOrigin(str(config.encoder.name), files.hub_id, files.revision, pipeline)
    origin = Origin(source, data, settings=run.identity.settings)
    with staged(run.folder / "model") as partial:
        replace(encoder, model=encoder.model.base_model).save(partial, train.max_length)
        write_lineage(partial, lineage)
        record = {"bidirectional": tokenizer.bidirectional, "origin": origin}
        write_json(partial / ADAPTED_FILE, record)
    about = About(encoder=source, seed=config.seed, device=world.description)
    report = AdaptationReport(
        **structs.asdict(training),
        held_out=HeldOut(len(held_out), float(before[0]), float(after[0])),
        comments=int(pool.kept.sum()) - len(held_out),
        tokens=len(learned.ids),
        head="published" if is_published else "fresh",
        provenance=provenance(about, data),
        flat_identity=run.identity.flat(),
    )
    write_adaptation(run.folder, report)


def _loss(encoder: Encoder, validation: MaskedValidation, world: World) -> np.ndarray:
    backend = TorchBackend.of(encoder.model, world.device, world.precision)
    validation.objective.prepare(backend.network)
    backend.network.to(world.device)
    return validation.outputs(backend, world)
