"""What the benchmarks share: encoders with random weights, and timed child processes."""

import csv
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, BertTokenizer

from kmhas.arguments import configure
from kmhas.corpora.corpus import Corpus
from kmhas.corpora.loading import load_corpus
from kmhas.model.encoders import load_tokenizer
from kmhas.model.tokenizer import TextTokenizer

SHAPES: dict[str, dict[str, Any]] = {
    "base": {"model_type": "bert", "vocab_size": 119547},  # mBERT's
    "small": {  # KoELECTRA-small's
        "model_type": "electra",
        "vocab_size": 35000,
        "embedding_size": 128,
        "hidden_size": 256,
        "intermediate_size": 1024,
        "num_attention_heads": 4,
    },
    "modernbert": {"model_type": "modernbert", "classifier_pooling": "mean"},  # ModernBERT-base's
    "deberta": {  # DeBERTa-v3-base's
        "model_type": "deberta-v2",
        "hidden_size": 768,
        "pooler_hidden_size": 768,
        "intermediate_size": 3072,
        "num_attention_heads": 12,
        "num_hidden_layers": 12,
        "relative_attention": True,
        "position_buckets": 256,
        "position_biased_input": False,
        "pos_att_type": ["p2c", "c2p"],
        "share_att_key": True,
        "norm_rel_ebd": "layer_norm",
    },
    "distilbert": {"model_type": "distilbert", "vocab_size": 119547},  # the multilingual one's
}
TINY = {
    "num_hidden_layers": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 1,
}


def corpus_of(data: str, **settings: object) -> Corpus:
    return load_corpus(configure(data=data, **settings)[0].data)


def tokenizer_of(encoder: str | Path) -> TextTokenizer:
    return load_tokenizer(configure(encoder=encoder)[0].encoder)


def random_encoder(source: str, texts: list[str], folder: Path, tiny: bool = False) -> Path:
    """`source` is a folder with a config and a vocabulary, or one of SHAPES.

    A shape gets a vocabulary of the texts' characters and commonest pairs of them, which makes
    comments about as long as the real vocabularies do.
    """
    folder.mkdir()
    if source in SHAPES:
        config = AutoConfig.for_model(**SHAPES[source], pad_token_id=0)
        words = [word for text in texts for word in text.split()]
        pairs = Counter(word[at : at + 2] for word in words for at in range(len(word) - 1))
        pieces = [*sorted(set("".join(words))), *(pair for pair, _ in pairs.most_common(2000))]
        tokens = [
            "[PAD]",
            "[UNK]",
            "[CLS]",
            "[SEP]",
            "[MASK]",
            *pieces,
            *(f"##{p}" for p in pieces),
        ]
        tokens = list(dict.fromkeys(tokens))
        tokens += [f"[unused{number}]" for number in range(config.vocab_size - len(tokens))]
        (folder / "vocab.txt").write_text("\n".join(tokens), encoding="utf-8")
        BertTokenizer.from_pretrained(folder, do_lower_case=False).save_pretrained(folder)
    else:
        config = AutoConfig.from_pretrained(source)
        for file in Path(source).iterdir():
            if file.suffix in (".txt", ".model") or file.name.startswith("tokenizer"):
                (folder / file.name).write_bytes(file.read_bytes())
    if tiny:
        config.update(TINY)
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)
    return folder


def write_splits(
    corpus: Corpus, sizes: dict[str, int], folder: Path, join: int = 1
) -> dict[str, str]:
    """Files of `sizes` rows, repeated if need be, with `join` comments in each."""
    for split, size in sizes.items():
        texts = cycle(corpus.texts(split))
        flags = islice(cycle(corpus.gold(split, corpus.space).astype(int).tolist()), size)
        with (folder / f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
            rows = ([" ".join(islice(texts, join)), *row] for row in flags)
            csv.writer(file).writerows([["text", *corpus.space.names], *rows])
    return {split: str(folder / f"{split}.csv") for split in sizes}


def kmhas_command(encoder: Path, data: dict[str, str], *overrides: str) -> list[str]:
    return [
        *("-m", "kmhas", "train", "encoder=auto", f"encoder.source={encoder}", "data=files"),
        *(f"data.{split}={path}" for split, path in data.items()),
        *overrides,
    ]


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_bytes: int


def timed(arguments: list[str], log: Path, cache: Path) -> Usage | None:
    """Run Python on one GPU at most, with an empty compile cache. None means that it failed."""
    settings = {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": str(cache)}
    if (
        torch.cuda.is_available()
    ):  # given several GPUs, Trainer would wrap the model in DataParallel
        settings["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    start = time.perf_counter()
    with log.open("w") as out:
        child = subprocess.Popen(
            [sys.executable, *arguments], stdout=out, stderr=out, env=os.environ | settings
        )
        _, status, resources = os.wait4(child.pid, 0)
    if status:
        print(log.read_text()[-2000:], file=sys.stderr)
        return None
    return Usage(time.perf_counter() - start, resources.ru_maxrss * 1024)
