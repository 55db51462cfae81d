"""Making a model smaller: fewer layers, and only the tokens that its text needs."""

import json
import logging
from typing import Any

import numpy as np

from kmhas.errors import KmhasError
from kmhas.model.anatomy import drop_layers_after, layer_stack
from kmhas.model.tokenizer import TextTokenizer

log = logging.getLogger(__name__)


def keep_first_layers(model: Any, count: int) -> None:
    if (layers := layer_stack(model)) is None:
        kind = model.config.model_type
        raise KmhasError(f"this {kind} model's layers cannot be told apart; pass layers=all")
    if count > len(layers):
        raise KmhasError(f"layers={count} is more than the model has ({len(layers)})")
    drop_layers_after(model, count)


def cut_vocabulary(tokenizer: TextTokenizer, used: np.ndarray) -> TextTokenizer:
    """Keep the `used` ids and every single character, so any word that had a spelling keeps one."""
    backend, description = tokenizer.backend, json.loads(tokenizer.backend.to_str())
    kind, pieces = description["model"]["type"], description["model"]["vocab"]
    if kind not in ("WordPiece", "Unigram"):
        log.info("A %s vocabulary cannot be cut, so it stays whole", kind)
        return tokenizer
    ids, prefix = backend.get_vocab(), description["model"].get("continuing_subword_prefix", "")
    normalise = backend.normalizer.normalize_str if backend.normalizer else str

    def is_needed(token: str) -> bool:
        body = token.removeprefix(prefix) or token
        first = token.removesuffix(body)
        if len(body) == 1:  # BERT's normaliser makes each hanja a word, which continues none
            return not (first and normalise(body) == f" {body} ")
        characters = [first + body[0], *(prefix + char for char in body[1:])]
        return not all(char in ids for char in characters)

    # Ids up to the special ones keep their numbers, which the config and the template refer to.
    special = [*backend.encode("").ids, *map(tokenizer.special_id, ("pad_token", "unk_token"))]
    needed = [id_ for token, id_ in ids.items() if is_needed(token)]
    added = [token["id"] for token in description["added_tokens"]]
    kept = np.unique([*range(max(special) + 1), *used, *needed, *added]).tolist()
    new_id = {old: new for new, old in enumerate(kept)}
    if kind == "WordPiece":
        pieces = {token: new_id[id_] for token, id_ in pieces.items() if id_ in new_id}
    else:
        pieces = [piece for id_, piece in enumerate(pieces) if id_ in new_id]
    description["model"]["vocab"] = pieces
    for token in description["added_tokens"]:
        token["id"] = new_id[token["id"]]
    return tokenizer.with_json(json.dumps(description))
