"""Loading an encoder as a stock classifier, and refusing one that would silently not work."""

import logging
import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers  # naming a class imports most of it, which can wait until the teacher has begun
from safetensors import SafetensorError
from tokenizers.models import WordPiece
from torch import nn
from transformers.utils import logging as transformers_logging

from kmhas.config.training import EncoderConfig
from kmhas.errors import KmhasError, one_line
from kmhas.files import read_json
from kmhas.labels.space import LabelSpace
from kmhas.model import checks
from kmhas.model.anatomy import is_decoder, layer_stack
from kmhas.model.heads import classifier_labels, head_settings, output_layer
from kmhas.model.repair import nearest_ids
from kmhas.model.sources import MANIFEST_FILE, EncoderFiles, krbert_vocabulary, locate, own_record
from kmhas.model.tokenizer import TextTokenizer
from kmhas.model.vocabularies import build_tokenizer, wordpiece_from_vocabulary

log = logging.getLogger(__name__)

ATTENTION_HEAD_SIZE = 64
LOAD_OPTIONS = {
    "weights_only": True,
    "dtype": torch.float32,
    "output_loading_info": True,
    "ignore_mismatched_sizes": True,
}


@dataclass
class Encoder:
    model: Any  # a stock AutoModelForSequenceClassification, in fp32 on the CPU
    tokenizer: TextTokenizer
    was_classifier: bool  # it has been fine-tuned before
    kept_head: bool  # and for these very labels
    frozen_layers: int = 0
    lora: int | None = None  # the adapters' rank

    def freeze(self) -> None:
        """Stop training the lowest layers, and the embeddings and all else below them."""
        if self.frozen_layers and (layers := layer_stack(self.model)):
            parameters = list(self.model.base_model.parameters())
            *_, last = layers[self.frozen_layers - 1].parameters()
            end = next(index for index, own in enumerate(parameters) if own is last)
            for parameter in (*parameters[: end + 1], self.model.get_input_embeddings().weight):
                parameter.requires_grad_(False)

    def take_tokenizer(self, tokenizer: TextTokenizer, rows: list[int] | None = None) -> None:
        """Give the embeddings a row for each of its tokens: the token's own, or a similar one's.

        Args:
            tokenizer: It replaces the encoder's.
            rows: The result of `nearest_ids`, if the caller has it already.
        """
        if tokenizer.backend.get_vocab_size() != self.tokenizer.backend.get_vocab_size():
            rows = rows or nearest_ids(self.tokenizer, tokenizer)
            table = self.model.get_input_embeddings()
            for name, buffer in table.named_buffers():  # I-BERT keeps a rounded copy of the table
                if buffer.shape == table.weight.shape:
                    setattr(table, name, buffer[rows])
            table.weight = nn.Parameter(table.weight.detach()[rows])
            table.num_embeddings = self.model.config.get_text_config().vocab_size = len(rows)
        self.tokenizer = tokenizer

    @property
    def has_bias(self) -> bool:
        """A decoder's output layer has none, and stock tools would not load one."""
        return self.output_layer().bias is not None

    def output_layer(self) -> nn.Linear:
        return output_layer(self.model)

    def save(self, folder: Path, max_length: int) -> None:
        try:
            with _quiet():
                self.model.save_pretrained(folder)
        except SafetensorError as error:
            raise OSError(f"could not save the model: {error}") from error
        for weights in folder.glob("*.safetensors"):  # safetensors writes mode 600
            shutil.copymode(folder / "config.json", weights)
        self.tokenizer.save(folder, max_length)


def load_encoder(
    files: EncoderFiles,
    settings: EncoderConfig,
    space: LabelSpace,
    max_length: int,
    tokenizer: TextTokenizer | None = None,
) -> Encoder:
    """`tokenizer` is the result of `read_tokenizer`, if the caller has it already."""
    source = str(settings.source)
    with loading(source):
        config, tokenizer, weights = _open(files.path, settings, tokenizer=tokenizer)
        if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
            raise KmhasError(
                f"transformers has no classifier for {source}, a {config.model_type} model"
            )
        known = classifier_labels(config)
        if known and (files.path / MANIFEST_FILE).is_file():
            clean = read_json(files.path / MANIFEST_FILE)["rule"]["space"]["clean"]
            known = replace(known, clean=clean if clean in known.names else None)
        config.update(head_settings(space))
        config.get_text_config().pad_token_id = tokenizer.special_id("pad_token")
        vars(config).pop("tokenizer_class", None)  # it would overrule the tokenizer that we save
        _set_dropout(config, settings.dropout)
        checks.check_sizes(config, tokenizer, max_length, source)
        model, absent = _load_weights(files.path, config, weights)
    checks.check_weights(model, absent, source)
    checks.check_ignores_padding(model, source)
    kept_head = _keep_or_reset_head(model, None if absent else known, space)
    if known and not kept_head:
        labels = ", ".join(known.names[:12])
        log.warning("%s has a head for other labels (%s), so a new one is learned", source, labels)
    encoder = Encoder(
        model, tokenizer, known is not None, kept_head, settings.frozen_layers, settings.lora
    )
    if settings.frozen_layers > (count := len(layer_stack(model) or ())):
        raise KmhasError(
            f"encoder.frozen_layers={settings.frozen_layers}, but {source} has {count} layers "
            "that can be frozen one by one"
        )
    if settings.lora and settings.frozen_layers == count:
        raise KmhasError(
            f"encoder.lora has no layer of {source} to adapt; they are frozen or shared"
        )
    return encoder


def load_tokenizer(
    settings: EncoderConfig, with_weights: bool = False, config: Any = None
) -> TextTokenizer:
    """`with_weights` downloads those too, so that a later job needs no network."""
    with loading(str(settings.source)):
        return read_tokenizer(locate(settings, with_weights), settings, config)


def read_tokenizer(
    files: EncoderFiles, settings: EncoderConfig, config: Any = None
) -> TextTokenizer:
    with loading(str(settings.source)):
        return _open(files.path, settings, config)[1]


def load_classifier(folder: Path, dropout: float | None = None) -> Any:
    """A trained model, in fp32 on the CPU."""
    with loading(str(folder)):
        config = read_config(folder)
        _set_dropout(config, dropout)
        model, absent = _load_weights(folder, config, whole=True)
    if absent:
        raise KmhasError(f"{folder} is damaged: config.json and the weights differ in {absent[0]}")
    checks.check_ignores_padding(model, str(folder))
    return model


def load_masked_lm(files: EncoderFiles, settings: EncoderConfig) -> Any | None:
    """The encoder with the head that it was pre-trained with; None if its files lack that."""
    with loading(str(settings.source)):
        config, _, weights = _open(files.path, settings)
        if type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
            return None
        model, absent = _load_weights(files.path, config, weights, task="MaskedLM")
    return None if absent else model


def read_config(folder: Path) -> Any:
    with loading(str(folder)):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if is_decoder(config):
        config.get_text_config().use_cache = False  # nothing is generated
    if config.model_type == "big_bird":  # else the first short batch switches it for good
        config.attention_type = "original_full"
    return config


@contextmanager
def _quiet() -> Iterator[None]:
    """What matters in transformers' load report is checked here, so it is not printed."""
    verbosity = transformers_logging.get_verbosity()
    had_bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if had_bars:
            transformers_logging.enable_progress_bar()


@contextmanager
def loading(source: str) -> Iterator[None]:
    try:
        with _quiet():
            yield
    except KmhasError:
        raise
    except pickle.UnpicklingError as error:
        raise KmhasError(
            f"{source} is damaged or holds more than tensors, so it is not unpickled"
        ) from error
    except Exception as error:  # each architecture's code fails in its own way
        raise KmhasError(f"could not load {source}: {one_line(error)[:300]}") from error


def _set_dropout(config: Any, rate: float | None) -> None:
    if rate is not None:
        keys = [key for key in config.to_dict() if "dropout" in key or "pdrop" in key]
        # ESM's token_dropout is a switch.
        config.update({key: rate for key in keys if not isinstance(getattr(config, key), bool)})


def _open(
    path: Path, settings: EncoderConfig, config: Any = None, tokenizer: TextTokenizer | None = None
) -> tuple[Any, TextTokenizer, Any]:
    """The config and the tokenizer; and the weights, if `path` is a bare file of them."""
    weights = None
    if path.is_file():
        weights = torch.load(path, map_location="cpu", weights_only=True)
        config = _config_from_shapes(weights, path)
        tokenizer = tokenizer or wordpiece_from_vocabulary(
            krbert_vocabulary(path, config.vocab_size)
        )
    else:
        config = config or read_config(path)
        if record := own_record(path):
            tokenizer = tokenizer or TextTokenizer.load(path, read_json(record)["bidirectional"])
        else:
            tokenizer = tokenizer or build_tokenizer(path, config)
    if settings.tokenizer == "bidirectional":
        if not isinstance(tokenizer.backend.model, WordPiece):
            raise KmhasError("encoder.tokenizer=bidirectional needs a WordPiece vocabulary")
        tokenizer.bidirectional = True
    return config, tokenizer, weights


def _load_weights(
    path: Path,
    config: Any,
    weights: Any = None,
    whole: bool = False,
    task: str = "SequenceClassification",
) -> tuple[Any, list[str]]:
    """The model, and the weights that it lacks. With `whole`, also the layers that it left over."""
    if weights is None:
        model, loaded = getattr(transformers, f"AutoModelFor{task}").from_pretrained(
            path, config=config, trust_remote_code=False, **LOAD_OPTIONS
        )
    else:
        model, loaded = getattr(transformers, f"BertFor{task}").from_pretrained(
            None, config=config, state_dict=weights, **LOAD_OPTIONS
        )
    _give_each_weight_its_own_memory(model)
    absent = [*loaded["missing_keys"], *(key for key, *_ in loaded["mismatched_keys"])]
    left_over = [key for key in loaded["unexpected_keys"] if whole and ".layer" in key]
    return model, sorted(absent + left_over)


def _give_each_weight_its_own_memory(model: nn.Module) -> None:
    """A `.bin` keeps its tensors' strides and shared storage, and so does `from_pretrained`.

    Checkpoints converted from TensorFlow hold transposed matrices, for example. The fused
    optimizer and safetensors both need contiguous tensors that do not overlap.
    """
    end = 0
    for tensor in sorted([*model.parameters(), *model.buffers()], key=torch.Tensor.data_ptr):
        if tensor.is_contiguous() and tensor.data_ptr() >= end:
            end = tensor.data_ptr() + tensor.nbytes
        else:
            tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)


def _config_from_shapes(weights: Any, path: Path) -> Any:
    try:
        vocabulary, hidden = weights["bert.embeddings.word_embeddings.weight"].shape
        config = transformers.BertConfig(
            vocab_size=vocabulary,
            hidden_size=hidden,
            num_hidden_layers=sum(key.endswith("intermediate.dense.weight") for key in weights),
            num_attention_heads=max(1, hidden // ATTENTION_HEAD_SIZE),
            intermediate_size=len(weights["bert.encoder.layer.0.intermediate.dense.weight"]),
            max_position_embeddings=len(weights["bert.embeddings.position_embeddings.weight"]),
        )
    except (KeyError, TypeError, IndexError) as error:
        raise KmhasError(f"{path} is not a KR-BERT file: it lacks the bert.* weights") from error
    return config


@torch.no_grad()
def _keep_or_reset_head(model: Any, known: LabelSpace | None, space: LabelSpace) -> bool:
    """A head of the right size may still have been trained for other labels."""
    layer = output_layer(model)
    if known is not None and known.same_labels(space) and not known.is_turned(space):
        order = [known.names.index(name) for name in space.names]
        for parameter in layer.parameters():
            parameter.copy_(parameter[order])
        return True
    layer.weight.normal_(std=getattr(model.config, "initializer_range", None) or 0.02)
    if layer.bias is not None:
        layer.bias.zero_()
    return False
