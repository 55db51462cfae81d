"""Building each encoder's tokenizer as its authors did, from the files that they publish.

The files decide, not the encoder's name, so `encoder=auto` on a copy of KoBERT is right too.
"""

import re
import string
import sys
import unicodedata
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from kmhas.errors import KmhasError
from kmhas.files import read_json
from kmhas.model.anatomy import is_decoder
from kmhas.model.heads import classifier_labels
from kmhas.model.tokenizer import TextTokenizer

BERT_SPECIALS = {
    f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")
}
KOBERT_PIECE_FILES = ("spiece.model", "tokenizer_78b3253a26.model")
KOBERT_VOCABULARY_SIZE = 8002
LAST_TOKEN = ".\n"  # its last, whichever way a vocabulary splits it
LONGEST_WORD = 200  # the authors' code allows this many characters; `tokenizers` allows 100


def build_tokenizer(folder: Path, config: Any) -> TextTokenizer:
    piece_files = [folder / name for name in KOBERT_PIECE_FILES if (folder / name).is_file()]
    if piece_files and config.vocab_size == KOBERT_VOCABULARY_SIZE:
        return _kobert(piece_files[0])  # DistilKoBERT and KoBERT's other offspring too
    stock = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if is_decoder(config) and stock.is_fast:
        return _for_decoder(stock, config)
    if stock.padding_side != "right" or stock.pad_token is None or not stock.is_fast:
        raise KmhasError(f"{folder} is a {config.model_type} model, which cannot pad on the right")
    backend = stock.backend_tokenizer
    if isinstance(backend.model, models.WordPiece):
        vocabulary = backend.get_vocab()
        if sum(piece.startswith("▁") for piece in vocabulary) > len(vocabulary) / 10:
            raise KmhasError(
                f"{folder} has SentencePiece pieces in vocab.txt, but no SentencePiece model that "
                f"kmhas knows; for a KoBERT, add its {KOBERT_PIECE_FILES[1]}"
            )
        settings_file = folder / "tokenizer_config.json"
        settings = read_json(settings_file) if settings_file.is_file() else {}
        _fix_wordpiece(backend, vocabulary, lowercase=settings.get("do_lower_case"))
    special = {key: str(token) for key, token in stock.special_tokens_map.items()}
    return TextTokenizer(backend, special)


def _for_decoder(stock: Any, config: Any) -> TextTokenizer:
    """A decoder's head reads the last token that is not padding, and many have no padding token."""
    backend = stock.backend_tokenizer
    special = {key: str(token) for key, token in stock.special_tokens_map.items()}
    if classifier_labels(config):  # it is read as it was trained
        pad_id = config.get_text_config().pad_token_id
        pad = backend.id_to_token(pad_id) if pad_id is not None else None
    else:
        # Each text ends in the same token, which has seen it all. Not the end-of-text token, as
        # that is often the padding too.
        end, plain = (
            backend.encode(LAST_TOKEN, add_special_tokens=False).ids[-1],
            backend.encode("a"),
        )
        lead = plain.ids[: plain.special_tokens_mask.index(0)]
        backend.post_processor = _template(backend, lead, [end])
        pad = None
    pad = pad or stock.pad_token or stock.eos_token or stock.unk_token
    if pad is None:
        raise KmhasError(f"this {config.model_type} model has no special token to pad with")
    return TextTokenizer(backend, special | {"pad_token": str(pad)})


def _template(backend: Tokenizer, lead: list[int], tail: list[int]) -> Any:
    parts = [
        {"id": name, "ids": ids, "tokens": [*map(backend.id_to_token, ids)]}
        for name, ids in (("lead", lead), ("tail", tail))
    ]
    return processors.TemplateProcessing("lead $A tail", special_tokens=parts)


def wordpiece_from_vocabulary(path: Path) -> TextTokenizer:
    """A cased BERT tokenizer, from a `vocab.txt` alone."""
    backend = Tokenizer(models.WordPiece.from_file(str(path), unk_token="[UNK]"))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    _fix_wordpiece(backend, backend.get_vocab(), lowercase=False)
    return _with_bert_specials(backend)


def _fix_wordpiece(backend: Tokenizer, vocabulary: dict[str, int], lowercase: bool | None) -> None:
    backend.model.max_input_chars_per_word = LONGEST_WORD
    normalizer = backend.normalizer
    if not isinstance(normalizer, normalizers.BertNormalizer):
        return
    pieces = "".join(piece for piece in vocabulary if piece[:1] not in "[<")
    has_syllables = bool(re.search("[가-힣]", pieces))
    # transformers lower-cases unless told not to, but a vocabulary with capitals was made without.
    is_cased = len(re.findall("[A-Z]", pieces)) >= len(string.ascii_uppercase) or lowercase is False
    normalizer.lowercase = not is_cased
    if has_syllables:
        normalizer.strip_accents = False  # stripping accents would split Hangul into jamo
    elif len(re.findall("[\u1100-\u11ff]", pieces)) > len(pieces) / 2:  # KR-BERT sub-character
        backend.normalizer = normalizers.Sequence([normalizers.NFKD(), normalizer])


def _kobert(piece_file: Path) -> TextTokenizer:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model = ModelProto.FromString(piece_file.read_bytes())
    scores = {piece.piece: piece.score for piece in model.pieces}
    pieces = list(scores)
    if piece_file.name != "spiece.model":  # this copy's ids are not the weights'; vocab.txt's are
        pieces = (piece_file.parent / "vocab.txt").read_text("utf-8").rstrip("\n").split("\n")
    vocabulary = [(piece, scores.get(piece, 0.0)) for piece in pieces]
    backend = Tokenizer(models.Unigram(vocabulary, unk_id=pieces.index("[UNK]")))
    marks = "".join(filter(unicodedata.combining, map(chr, range(sys.maxunicode))))
    backend.normalizer = normalizers.Sequence(
        [
            normalizers.Replace(Regex(r"[\s\x1c-\x1f]+"), " "),
            normalizers.Replace(Regex("``|''"), '"'),
            normalizers.NFKD(),
            normalizers.Replace(Regex(f"[{marks}]"), ""),
            normalizers.NFKC(),
            normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap),
            normalizers.Replace(Regex(" +"), " "),
            normalizers.Strip(),
        ]
    )
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.decoder = decoders.Metaspace()
    return _with_bert_specials(backend)


def _with_bert_specials(backend: Tokenizer) -> TextTokenizer:
    backend.add_special_tokens(list(BERT_SPECIALS.values()))
    first, last = ((token, backend.get_vocab()[token]) for token in ("[CLS]", "[SEP]"))
    backend.post_processor = processors.BertProcessing(last, first)
    return TextTokenizer(backend, BERT_SPECIALS)
