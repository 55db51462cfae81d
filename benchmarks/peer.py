"""The same job with transformers' Trainer: train, validate each epoch, save, and score the test."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from sklearn.metrics import f1_score
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from benchmarks.harness import corpus_of
from kmhas.model import hardware
from kmhas.model.heads import head_settings

WARM_UP_STEPS = 20

GROUPED = {"half": True, "train_sampling_strategy": "group_by_length"}
SETTINGS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "bf16": {"half": True},
    "grouped": GROUPED,
    "compiled": GROUPED | {"torch_compile": True},
    "reduce-overhead": {
        "half": True,
        "torch_compile": True,
        "torch_compile_mode": "reduce-overhead",
    },
}


def trainer_settings(name: str) -> dict[str, Any]:
    """`half` becomes the precision that the device has: Trainer would emulate bf16 on a V100."""
    settings = dict(SETTINGS[name])
    precision = hardware.choose_precision("auto", hardware.choose_device("auto"))
    if settings.pop("half", False) and precision != "fp32":
        settings[precision] = True
    return settings


class Stopwatch(TrainerCallback):
    """Times the steps as kmhas times its own: all but the first few, and without validation."""

    def __init__(self) -> None:
        self.steps, self.seconds, self.start = 0, 0.0, 0.0

    def on_epoch_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, _: Any, state: Any, *__: Any, **___: Any) -> None:
        per_epoch = state.max_steps // state.num_train_epochs
        if state.global_step % per_epoch == 0 or state.global_step == WARM_UP_STEPS:
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            if state.global_step > min(per_epoch, WARM_UP_STEPS):
                self.seconds += time.perf_counter() - self.start
                self.steps = state.global_step - min(per_epoch, WARM_UP_STEPS)
            self.start = time.perf_counter()


def run_trainer(job: dict[str, Any]) -> None:
    corpus = corpus_of("files", **job["data"])
    space, tokenizer = corpus.space, AutoTokenizer.from_pretrained(job["encoder"])
    padding = "max_length" if job["setting"] == "reduce-overhead" else False

    def encoded(split: str) -> Any:
        ids = tokenizer(
            corpus.texts(split), truncation=True, max_length=job["max_length"], padding=padding
        )
        gold = corpus.gold(split, space)
        labels = (gold.astype(float) if space.multilabel else gold.argmax(axis=1)).tolist()
        lengths = list(map(len, ids["input_ids"]))
        rows = Dataset.from_dict({**ids, "labels": labels, "length": lengths})
        # Scoring in order of length is the best that a careful user would do.
        return rows if split == "train" else rows.sort("length")

    model = AutoModelForSequenceClassification.from_pretrained(
        job["encoder"], **head_settings(space)
    )
    arguments = TrainingArguments(
        job["folder"],
        num_train_epochs=job["epochs"],
        per_device_train_batch_size=job["batch_size"],
        per_device_eval_batch_size=128 if torch.cuda.is_available() else 32,
        learning_rate=job["lr"],
        warmup_steps=job["warmup"],  # below 1, a share of the steps
        eval_strategy="epoch",
        save_strategy="no",
        report_to="none",
        use_cpu=not torch.cuda.is_available(),
        **trainer_settings(job["setting"]),
    )
    stopwatch, validations = Stopwatch(), []

    def micro_f1(predicted: Any) -> dict[str, float]:
        logits, gold = predicted.predictions, predicted.label_ids
        decided = logits > 0 if space.multilabel else logits.argmax(axis=1)
        score = f1_score(gold, decided, average="micro", zero_division=0)
        validations.append((score, time.time()))
        return {"f1_micro": score}

    trainer = Trainer(
        model,
        arguments,
        train_dataset=encoded("train"),
        eval_dataset=encoded("valid"),
        processing_class=tokenizer,
        compute_metrics=micro_f1,
        callbacks=[stopwatch],
    )
    trained = trainer.train()
    trainer.save_model()
    trainer.predict(encoded("test"))
    speed = {
        "ms_per_step": 1000 * stopwatch.seconds / stopwatch.steps,
        "steps": trained.global_step,
        "peak_gpu_bytes": torch.cuda.max_memory_reserved() if torch.cuda.is_available() else None,
    }
    report = {"speed": speed, "validations": validations[: job["epochs"]]}
    Path(job["folder"], "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    run_trainer(json.loads(sys.argv[1]))
