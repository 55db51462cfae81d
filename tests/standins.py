"""Tiny encoders with random weights, and shorthand for running commands."""

import json
import os
import string
import subprocess
import sys
from dataclasses import asdict
from functools import cache
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModel, BertTokenizer

from kmhas.commands.cli import main
from kmhas.composing import compose, typed
from kmhas.config.data import DataConfig
from kmhas.config.training import EncoderConfig, FineTuneConfig
from kmhas.corpora.published import SAMPLE_FOLDER
from kmhas.training.launch import World

ROOT = Path(__file__).parents[1]
CPU_WORLD = World(torch.device("cpu"), "fp32", accelerator=None)
TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
}
TINY_DISTILBERT = {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 64}
PARTICULARS = {
    "modernbert": {"num_hidden_layers": 3, "local_attention": 16, "classifier_pooling": "mean"},
    "deberta-v2": {  # as DeBERTa-v3 has them
        "pooler_hidden_size": 32,
        "relative_attention": True,
        "position_buckets": 16,
        "position_biased_input": False,
        "pos_att_type": ["p2c", "c2p"],
        "share_att_key": True,
    },
    "albert": {"embedding_size": 16},
}
QUICK = (
    "data=sample",
    "train.epochs=2",
    "train.lr=3e-3",
    "train.device=cpu",
    "train.precision=fp32",
    "recipe.repair_vocabulary=false",  # these two take longer than a tiny model's training
    "recipe.harmless_share=0",
)
RUN_SETTINGS = (
    "train.epochs=20",
    "train.max_length=32",
    "recipe.harmless_share=0.125",
    "recipe.repair_vocabulary=true",
)


def tiny_config(architecture, **settings):
    sizes = TINY_DISTILBERT if architecture == "distilbert" else TINY
    if architecture == "electra":
        sizes = sizes | {"embedding_size": 16}
    sizes = sizes | PARTICULARS.get(architecture, {})
    return AutoConfig.for_model(architecture, **sizes | settings)


def sample_vocabulary():
    """The characters of the sample's training split."""
    characters = {*(SAMPLE_FOLDER / "kmhas_train.txt").read_text("utf-8"), *string.ascii_letters}
    kept = sorted(char for char in characters if not char.isspace())
    return ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *kept, *(f"##{char}" for char in kept)]


def write_encoder(folder, architecture="bert", **settings):
    vocabulary = sample_vocabulary()
    torch.manual_seed(0)
    config = tiny_config(architecture, vocab_size=len(vocabulary), pad_token_id=0, **settings)
    AutoModel.from_config(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    if architecture == "modernbert":  # which transformers opens only by its tokenizer.json
        BertTokenizer.from_pretrained(folder, do_lower_case=False).save_pretrained(folder)
    return folder


@cache
def _defaults():
    return asdict(run_config())


def data_config(name, **settings):
    """conf/'s defaults, with these settings."""
    return DataConfig(**_defaults()["data"] | {"name": name} | settings)


def encoder_config(source, **settings):
    unset = {"name": "auto", "source": str(source), "tokenizer": None}
    return EncoderConfig(**_defaults()["encoder"] | unset | settings)


def run_config(*overrides):
    return typed(compose("train", FineTuneConfig, overrides), FineTuneConfig)


def kmhas(*arguments):
    main([str(argument) for argument in arguments])


def refusal(*arguments):
    """The one line with which a command refuses."""
    try:
        kmhas(*arguments)
    except SystemExit as stop:
        assert str(stop.code).startswith("error: ") and "\n" not in stop.code
        return stop.code
    raise AssertionError("the command did not refuse")


def train_arguments(encoder, run_dir, *overrides):
    return [
        "train",
        "encoder=auto",
        f"encoder.source={encoder}",
        f"run_dir={run_dir}",
        *QUICK,
        *overrides,
    ]


def train(encoder, run_dir, *overrides):
    kmhas(*train_arguments(encoder, run_dir, *overrides))
    return report_of(run_dir)


def spawn(*arguments, launcher=(), **options):
    command = [sys.executable, *launcher, "-m", "kmhas", *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    return subprocess.Popen(command, env=environment, **options)


def report_of(run_dir):
    return json.loads((run_dir / "report.json").read_bytes())


def read_jsonl(path):
    with path.open("rb") as file:
        return [json.loads(line) for line in file]


def predictions_of(run_dir):
    return read_jsonl(run_dir / "predictions/test.jsonl")


def scores_of(run_dir):
    return torch.tensor([list(row["scores"].values()) for row in predictions_of(run_dir)])
