"""Cut an encoder down to its first layers and the corpora's tokens, for studies on a CPU."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.harness import corpus_of
from kmhas.arguments import configure
from kmhas.labels.space import KMHAS
from kmhas.model.encoders import load_encoder
from kmhas.model.pruning import cut_vocabulary, keep_first_layers
from kmhas.model.sources import locate

MAX_LENGTH = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--encoder", default="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    )
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--data", help="a folder with kmhas/, beep/ and unsmile/")
    options = parser.parse_args()
    settings = configure(encoder=options.encoder)[0].encoder
    encoder = load_encoder(locate(settings), settings, KMHAS, MAX_LENGTH)
    keep_first_layers(encoder.model, options.layers)
    corpora = (corpus_of(name, path=options.data) for name in ("kmhas", "beep", "unsmile"))
    texts = [text for corpus in corpora for text in corpus.texts("train")]
    used = np.unique(encoder.tokenizer.encode(texts, MAX_LENGTH).ids)
    encoder.take_tokenizer(cut_vocabulary(encoder.tokenizer, used))
    encoder.model.base_model.save_pretrained(options.output)
    encoder.tokenizer.save(options.output, MAX_LENGTH)


if __name__ == "__main__":
    main()
