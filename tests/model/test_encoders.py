"""Loading encoders: the real vocabularies with random weights, in each layout that is published."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoModelForPreTraining, AutoTokenizer

import kmhas
from kmhas.errors import KmhasError
from kmhas.labels.space import KMHAS
from kmhas.model.encoders import load_encoder
from kmhas.model.repair import extend_tokenizer
from kmhas.model.sources import locate
from kmhas.model.tokenizer import TextTokenizer
from tests.standins import (
    TINY,
    encoder_config,
    read_jsonl,
    refusal,
    train,
    train_arguments,
    write_encoder,
)

PRIVATE_USE_LINE = 435  # the reference tokenizers disagree with the library about it
SKT, MONOLOGG = "spiece.model tokenizer_config.json", "tokenizer_78b3253a26.model vocab.txt"
WORDPIECE = "vocab.txt tokenizer_config.json"
LAYOUTS = [
    ("mbert", WORDPIECE, "safetensors", "golden"),
    ("koelectra-small-v3", WORDPIECE, "bin", "golden"),
    ("koelectra-base-v3", "vocab.txt", "bin", "golden"),
    ("kcelectra-base-v2022", WORDPIECE, "bin", "golden"),
    ("kobert", SKT, "bin", "golden"),
    ("kobert", MONOLOGG, "safetensors", "golden"),
    ("krbert-char", WORDPIECE, "bin", "golden.wordpiece"),
    ("krbert-char", "vocab.txt", "bare", "golden.bidirectional"),
    ("krbert-subchar", "vocab.txt", "bare", "golden.wordpiece"),
    ("krbert-subchar", WORDPIECE, "safetensors", "golden.bidirectional"),
]


def stand_in(real, folder, name, files, weights):
    folder.mkdir()
    for file in files.split():
        shutil.copyfile(real / "encoders" / name / file, folder / file)
    config = AutoConfig.from_pretrained(real / "encoders" / name, **TINY)
    model = (AutoModel if name == "kobert" else AutoModelForPreTraining).from_config(config)
    if weights == "safetensors":
        model.save_pretrained(folder)
        return folder, model
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    if weights == "bare":
        return folder / "pytorch_model.bin", model
    config.save_pretrained(folder)
    return folder, model


def load(source, max_length=128, **settings):
    config = encoder_config(source, **settings)
    return load_encoder(locate(config), config, KMHAS, max_length)


@pytest.mark.parametrize(("name", "files", "weights", "golden"), LAYOUTS)
def test_ids_are_the_authors_also_after_saving(real, tmp_path, name, files, weights, golden):
    source, original = stand_in(real, tmp_path / "in", name, files, weights)
    both_ways = golden.endswith("bidirectional")
    encoder = load(source, tokenizer="bidirectional" if both_ways else "wordpiece")
    rows = read_jsonl(real / "encoders" / name / f"{golden}.jsonl")
    del rows[PRIVATE_USE_LINE - 1]
    texts, wanted = [row["text"] for row in rows], [row["ids"] for row in rows]
    assert list(encoder.tokenizer.ids(texts)) == wanted
    loaded = encoder.model.base_model.state_dict()
    assert all(torch.equal(loaded[k], v) for k, v in original.base_model.state_dict().items())

    encoder.model.save_pretrained(tmp_path)
    encoder.tokenizer.save(tmp_path, 128)
    assert list(TextTokenizer.load(tmp_path, both_ways).ids(texts)) == wanted
    if not both_ways:
        stock = AutoTokenizer.from_pretrained(tmp_path)
        assert stock(texts)["input_ids"] == wanted
        assert (
            stock(["", "가 나"], padding=True)["input_ids"][0][-1]
            == encoder.model.config.pad_token_id
        )


@pytest.mark.parametrize(("name", "files"), [("mbert", WORDPIECE), ("kobert", SKT)])
def test_repair_removes_unknown_tokens_and_changes_nothing_else(real, tmp_path, name, files):
    encoder = load(stand_in(real, tmp_path / "in", name, files, "safetensors")[0])
    texts = [row["text"] for row in read_jsonl(real / "encoders" / name / "golden.jsonl")[:400]]
    before, table = list(encoder.tokenizer.ids(texts)), encoder.model.get_input_embeddings().weight
    repaired = extend_tokenizer(encoder.tokenizer, None, texts)
    encoder.take_tokenizer(repaired)
    after, unknown = list(repaired.ids(texts)), repaired.special_id("unk_token")
    assert sum(unknown in ids for ids in before) > 50 and not any(unknown in ids for ids in after)
    assert all(old == new for old, new in zip(before, after, strict=True) if unknown not in old)
    grown = encoder.model.get_input_embeddings().weight
    assert torch.equal(grown[: len(table)], table)
    assert len(grown) == repaired.backend.get_vocab_size() == encoder.model.config.vocab_size


def test_an_added_syllable_starts_from_the_nearest_known_one(encoder):
    loaded = load(encoder)
    loaded.take_tokenizer(extend_tokenizer(loaded.tokenizer, None, ["갌"]))
    ids = loaded.tokenizer.backend.get_vocab()
    table = loaded.model.get_input_embeddings().weight
    assert torch.equal(table[ids["##갌"]], table[ids["##가"]])


def test_missing_encoder_weights_are_refused(tmp_path):
    weights = load_file(write_encoder(tmp_path) / "model.safetensors")
    del weights["encoder.layer.1.output.dense.weight"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    with pytest.raises(KmhasError, match=r"lacks 1 .*layer\.1\.output"):
        load(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(KmhasError, match="has no weights"):
        load(tmp_path)


def test_a_missing_vocabulary_is_refused(tmp_path):
    (write_encoder(tmp_path) / "vocab.txt").unlink()
    with pytest.raises(KmhasError, match="vocabulary is missing"):
        load(tmp_path)


def test_a_length_beyond_the_positions_is_refused(encoder):
    with pytest.raises(KmhasError, match="max_length=513"):
        load(encoder, max_length=513)


def test_a_vocabulary_for_another_language_is_refused(tmp_path):
    vocabulary = write_encoder(tmp_path / "english") / "vocab.txt"
    lines = vocabulary.read_text("utf-8").splitlines()
    vocabulary.write_text("\n".join(t if t.isascii() else f"w{i}" for i, t in enumerate(lines)))
    assert "does not fit this text" in refusal(
        *train_arguments(vocabulary.parent, tmp_path / "run")
    )


def test_lower_casing_needs_a_vocabulary_without_capitals_and_never_splits_hangul(tmp_path):
    (write_encoder(tmp_path) / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    assert load(tmp_path).tokenizer.backend.encode("A").tokens[1] == "A"
    lines = (tmp_path / "vocab.txt").read_text("utf-8").splitlines()
    lowered = (f"w{n}" if line[-1].isupper() else line for n, line in enumerate(lines))
    (tmp_path / "vocab.txt").write_text("\n".join(lowered), encoding="utf-8")
    assert load(tmp_path).tokenizer.backend.encode("사람 A").tokens[1:-1] == ["사", "##람", "a"]


class WritesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_bin_file_is_never_unpickled(tmp_path):
    torch.save({"bert": WritesAFile(tmp_path / "ran")}, tmp_path / "weights.bin")
    with pytest.raises(KmhasError, match="not unpickled"):
        load(tmp_path / "weights.bin", tokenizer="wordpiece")
    assert not (tmp_path / "ran").exists()


def test_our_own_model_keeps_its_head_only_for_the_same_labels(run, tmp_path):
    still = ("recipe=paper", "train.lr=1e-12", "train.epochs=1", "train.max_length=32")
    train(run / "model", tmp_path / "same", *still)
    text = ["젠장 닥쳐라"]
    kept, source = (kmhas.load(f, "cpu", "fp32").logits(text) for f in (tmp_path / "same", run))
    assert kept == pytest.approx(source, abs=1e-4)

    shutil.copytree(run / "model", tmp_path / "other")
    config = tmp_path / "other/config.json"
    config.write_text(config.read_text().replace('"origin"', '"spam"'))
    other = load(tmp_path / "other", 32)
    assert not other.kept_head and not other.model.classifier.bias.any()
