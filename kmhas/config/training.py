"""The settings of the jobs that learn."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

from kmhas.config import (
    DEVICES,
    METRICS,
    PRECISIONS,
    Settings,
    absolute,
    check_choice,
    check_not_bare_weights,
    check_range,
    flatten,
    listed,
)
from kmhas.config.data import DataConfig, UnlabelledConfig
from kmhas.errors import KmhasError

HEADS = ("auto", "multilabel", "ternary", "binary", "multiclass")
LEXICON_METHODS, NEURAL_METHODS = ("lexcheck", "term-match"), ("charcnn", "cnn", "bilstm")
METHODS = (
    *LEXICON_METHODS,
    *("nb-bow", "nb-tfidf", "svm-bow", "svm-tfidf", "char-ngram", "fasttext"),
    *NEURAL_METHODS,
)
ENCODER_RECIPE_KEYS = (
    *("windows", "repair_vocabulary", "undo_disguises", "teacher_evidence", "teacher_phrases"),
    *("learn_passages", "strip_html", "disguised_share", "harmless_share"),
)
AFTER_TRAINING_KEYS = (
    *("recipe.calibrate", "recipe.fit_decisions", "recipe.wanted_precision", "train.select_by"),
)
PARTS_OF = {"recipe.disguised_share": "recipe.teacher_phrases"}
OFF = {"data.keep_quotes": False, "recipe.disguised_share": 0.0}
CUSTOM_LOSS = "custom "  # and then the name and the hash of a function given from Python
# These say where and how a run happens, not what it learns, so they may change on resume.
OPERATIONAL_KEYS = (
    *("run_dir", "lexicon", "checkpoint", "student", "unlabelled", "column", "sheet", "header"),
    *("encoder.source", "encoder.revision", "data.path", "data.train", "data.valid", "data.test"),
    "data.splits_like",
    *("train.device", "train.precision", "train.capture", "train.fused", "train.accumulate"),
    *("train.save_every", "train.trackers", "train.timeout"),
)


def idle_settings(settings: Settings) -> Iterator[tuple[str, str]]:
    """Each setting that is on but could do nothing, with the one that keeps it from acting."""
    if settings.get("data.keep_quotes") and settings["data.name"] in ("hub", "memory"):
        yield "data.keep_quotes", "data.name"
    for key, needed in PARTS_OF.items():
        if settings.get(key) and not settings[needed]:
            yield key, needed


@dataclass(kw_only=True)
class EncoderConfig:
    name: str | None  # only `inspect` can go without an encoder
    source: str | None
    revision: str | None
    tokenizer: str | None
    frozen_layers: int
    dropout: float | None
    lora: int | None

    def __post_init__(self) -> None:
        if self.tokenizer is None and self.source and Path(self.source).expanduser().is_file():
            check_not_bare_weights(Path(self.source).expanduser())
            raise KmhasError(
                f"{self.source} does not say which tokenizer it was trained with: pass "
                "encoder.tokenizer=wordpiece or encoder.tokenizer=bidirectional"
            )
        self.tokenizer = self.tokenizer or "wordpiece"
        if self.name is None and not self.source:
            return
        self.name = self.name or "auto"
        check_choice("encoder.tokenizer", self.tokenizer, ("wordpiece", "bidirectional"))
        check_range("encoder.frozen_layers", self.frozen_layers, 0)
        check_range("encoder.lora", self.lora, 1, 1025)
        check_range("encoder.dropout", self.dropout, 0, 1)
        if self.tokenizer == "bidirectional" and not self.name.startswith(("krbert", "auto")):
            raise KmhasError(f"encoder.tokenizer=bidirectional is for KR-BERT, not {self.name}")
        if not self.source and self.name == "krbert-subchar":
            raise KmhasError(
                "krbert-subchar is not on the hub: download its PyTorch file from the link at "
                "https://github.com/snunlp/KR-BERT and pass encoder.source=FILE.bin"
            )
        if not self.source:
            raise KmhasError(f"encoder={self.name} needs encoder.source=HUB_ID or a folder")


def encoder_at(source: str) -> EncoderConfig:
    """Settings that name nothing but a folder or a hub id."""
    return EncoderConfig(
        name="auto",
        source=source,
        revision=None,
        tokenizer="wordpiece",
        dropout=None,
        frozen_layers=0,
        lora=None,
    )


@dataclass(kw_only=True)
class HeadConfig:
    name: str

    def __post_init__(self) -> None:
        check_choice("head", self.name, HEADS)


@dataclass(kw_only=True)
class RecipeConfig:
    name: str
    loss: str
    warmup: float
    output_lr_factor: float
    prior_bias: bool
    keep: str
    windows: bool
    learn_passages: bool
    strip_html: bool
    repair_vocabulary: bool
    undo_disguises: bool
    teacher_evidence: float
    teacher_phrases: float
    disguised_share: float
    harmless_share: float
    calibrate: bool
    fit_decisions: bool
    wanted_precision: float | None

    def __post_init__(self) -> None:
        if not self.loss.startswith(CUSTOM_LOSS):
            check_choice("recipe.loss", self.loss, ("plain", "weighted", "focal"))
        check_range("recipe.warmup", self.warmup, 0, 1)
        check_range("recipe.output_lr_factor", self.output_lr_factor, 0)
        check_range("recipe.teacher_evidence", self.teacher_evidence, 0)
        for key in ("teacher_phrases", "disguised_share", "harmless_share"):
            check_range(f"recipe.{key}", getattr(self, key), 0, 1)
        check_range("recipe.wanted_precision", self.wanted_precision, 0.01, 1)
        check_choice("recipe.keep", self.keep, ("best", "last"))


@dataclass(kw_only=True)
class TrainConfig:
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    max_grad_norm: float
    max_length: int
    patience: int | None
    select_by: str
    device: str
    precision: str
    capture: bool
    fused: bool
    accumulate: int
    save_every: int | None
    trackers: list[str]
    timeout: int

    def __post_init__(self) -> None:
        for key in ("epochs", "batch_size", "patience", "accumulate", "save_every", "timeout"):
            check_range(f"train.{key}", getattr(self, key), 1)
        for key in ("lr", "max_grad_norm"):
            check_range(f"train.{key}", getattr(self, key), 1e-12)
        check_range("train.weight_decay", self.weight_decay, 0)
        check_range("train.max_length", self.max_length, 8)
        check_choice("train.device", self.device, DEVICES)
        check_choice("train.precision", self.precision, PRECISIONS)
        for tracker in self.trackers:
            check_choice("train.trackers", tracker, ("tensorboard", "wandb", "mlflow"))


@dataclass(kw_only=True)
class RunConfig:
    """What every job that learns from a corpus has."""

    data: DataConfig
    train: TrainConfig
    seed: int
    run_dir: str | None

    metrics: ClassVar[Sequence[str]] = METRICS
    inherited: ClassVar[Sequence[str]] = ()  # from a model, unless the user names them

    def __post_init__(self) -> None:
        check_choice("train.select_by", self.train.select_by, self.metrics)
        check_range("seed", self.seed, 0, 2**32)
        self.run_dir = absolute(self.run_dir)

    def learning_settings(self) -> Settings:
        """The settings that decide the result, by dotted key."""
        return {k: v for k, v in flatten(asdict(self)).items() if k not in OPERATIONAL_KEYS}


@dataclass(kw_only=True)
class FineTuneConfig(RunConfig):
    encoder: EncoderConfig
    head: HeadConfig
    recipe: RecipeConfig
    two_step: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.two_step and (self.data.target != "bias" or self.head.name != "auto"):
            raise KmhasError("two_step is for data=beep data.target=bias, with head=auto")
        if self.two_step and self.recipe.wanted_precision:
            raise KmhasError("two_step has a decision rule of its own, so no wanted_precision")


@dataclass(kw_only=True)
class BaselineConfig(RunConfig):
    head: HeadConfig
    recipe: RecipeConfig
    method: str
    lexicon: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("method", self.method, METHODS)
        self.lexicon = absolute(self.lexicon)
        refused = list(ENCODER_RECIPE_KEYS)
        if self.method in LEXICON_METHODS:  # they only flag, and give no scores to fit
            refused += ["calibrate", "fit_decisions", "wanted_precision"]
        for key in refused:
            if getattr(self.recipe, key):
                raise KmhasError(f"recipe.{key} does not apply to method={self.method}")

    def uses(self, key: str) -> bool:
        if key == "lexicon":
            return self.method in LEXICON_METHODS
        of_the_loop = key.startswith(("train.", "recipe.")) and key not in AFTER_TRAINING_KEYS
        return self.method in NEURAL_METHODS or not of_the_loop


@dataclass(kw_only=True)
class AdaptConfig(RunConfig, UnlabelledConfig):
    encoder: EncoderConfig

    metrics = ("loss",)

    def __post_init__(self) -> None:
        RunConfig.__post_init__(self)
        UnlabelledConfig.__post_init__(self)


@dataclass(kw_only=True)
class DistillConfig(RunConfig, UnlabelledConfig):
    checkpoint: Any  # one, or a list
    ngrams: bool
    student: str | None
    layers: int | str
    cut_vocabulary: bool

    inherited = ("train.lr", "train.max_length")

    def __post_init__(self) -> None:
        RunConfig.__post_init__(self)
        UnlabelledConfig.__post_init__(self)
        if not listed(self.checkpoint):
            raise KmhasError("checkpoint=[] names no model")
        self.checkpoint = [
            absolute(own) if Path(own).expanduser().exists() else own
            for own in listed(self.checkpoint)
        ]
        if isinstance(self.layers, int):
            check_range("layers", self.layers, 1)
        elif self.layers != "all":
            raise KmhasError(f"layers={self.layers} must be a number, or all")
