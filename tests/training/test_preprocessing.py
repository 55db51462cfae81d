"""Preprocessing in the background, and shared between the jobs of a sweep."""

import shutil
import threading
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse

from kmhas.background import raise_if_cancelled
from kmhas.corpora import cached_reading
from kmhas.corpora.loading import load_corpus
from kmhas.corpora.published import SAMPLE_FOLDER
from kmhas.labels.space import BINARY
from kmhas.model.encoders import load_tokenizer
from kmhas.preprocessing_cache import DIRECTORY_NAME, activate_cache
from kmhas.training import ensemble, preprocessing, stages
from kmhas.training.teacher import batched_products, fitting, ngrams
from kmhas.training.teacher.logistic import fit_label
from tests.standins import (
    CPU_WORLD,
    data_config,
    encoder_config,
    kmhas,
    refusal,
    report_of,
    run_config,
    train,
    train_arguments,
    write_encoder,
)
from tests.training.test_resume import stopping_at

SETTINGS = (
    "data.limit=100",
    "train.epochs=1",
    "recipe.harmless_share=0.375",
    "recipe.repair_vocabulary=true",
)
RESULT_FILES = (
    "model/model.safetensors",
    "model/tokenizer.json",
    "lineage.npz",
    "predictions/test.jsonl",
)


@pytest.fixture(autouse=True)
def cache_small_batches(monkeypatch):
    monkeypatch.setattr("kmhas.training.cached_encoding.MIN_CACHED_PASSAGES", 60)


def spy_on(monkeypatch, module, name):
    monkeypatch.setattr(module, name, spy := Mock(side_effect=getattr(module, name)))
    return spy


def assert_identical_runs(actual, expected):
    for name in RESULT_FILES:
        assert (actual / name).read_bytes() == (expected / name).read_bytes(), name
    for key in ("notes", "provenance", "splits"):
        assert report_of(actual)[key] == report_of(expected)[key], key


def sweep(encoder, *overrides):
    kmhas(*train_arguments(encoder, "sweep", *SETTINGS, *overrides), "-m")


@pytest.mark.parametrize("recipe", [(), ("recipe.teacher_evidence=0", "recipe.teacher_phrases=0")])
def test_cached_job_is_identical_to_uncached(encoder, monkeypatch, recipe):
    train(encoder, Path("single"), *SETTINGS, *recipe, "seed=2")
    spies = [
        spy_on(monkeypatch, cached_reading, "read_published"),
        spy_on(monkeypatch, preprocessing, "select_passages"),
        spy_on(monkeypatch, preprocessing, "build_extended_json"),
        spy_on(monkeypatch, preprocessing, "nearest_ids"),
    ]
    build_dataset = spy_on(monkeypatch, preprocessing, "build_dataset")
    sweep(encoder, *recipe, "seed=1,2")
    assert [spy.call_count for spy in spies] == [1] * 4
    assert sum(len(call.args[0].texts) == 100 for call in build_dataset.call_args_list) == 1
    assert_identical_runs(next(Path("sweep").glob("*_seed2")), Path("single"))
    assert not Path("sweep", DIRECTORY_NAME).exists()


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("data.cleaning", "false", "true"),
        ("data.keep_quotes", "false", "true"),
        ("data.train_fraction", "1", "0.5"),
        ("head", "multilabel", "binary"),
        ("train.max_length", "128", "12"),
        ("recipe.strip_html", "true", "false"),
        ("recipe.learn_passages", "true", "false"),
        ("recipe.harmless_share", "0", "0.5"),
        ("recipe.repair_vocabulary", "true", "false"),
        ("recipe.windows", "true", "false"),
        ("recipe.undo_disguises", "true", "false"),
        ("recipe.disguised_share", "0.3", "0.6"),
        ("recipe.teacher_phrases", "0.25", "0.5"),
        ("encoder.tokenizer", "null", "bidirectional"),
    ],
)
def test_swept_setting_is_part_of_key(encoder, key, first, second):
    data = shutil.copytree(SAMPLE_FOLDER, Path("data").absolute())
    for path in data.glob("kmhas_*.txt"):  # rows that the settings affect
        header, *rows = path.read_text("utf-8").splitlines(keepends=True)
        extra_rows = ['"<b>바보</b> &amp; ㅂㅏ보ㅋㅋㅋ"\t3\n', f"{'좋은 기사 ' * 40}바보\t3\n"]
        path.write_text("".join([header, *extra_rows, *rows]), "utf-8")
    train(encoder, Path("single"), *SETTINGS, f"data.path={data}", f"{key}={second}")
    sweep(encoder, f"data.path={data}", f"{key}={first},{second}")
    last_report = max(Path("sweep").glob("*/report.json"), key=lambda path: path.stat().st_mtime_ns)
    assert_identical_runs(last_report.parent, Path("single"))


def test_encoders_share_teacher_weights(encoder, monkeypatch):
    other = write_encoder(Path("other").absolute())
    vocabulary = (other / "vocab.txt").read_text("utf-8").splitlines()
    (other / "vocab.txt").write_text("\n".join(vocabulary[:5] + vocabulary[:4:-1]), "utf-8")
    train(other, Path("single"), *SETTINGS)
    fit = spy_on(monkeypatch, ngrams, "map_with_batched_products")
    sweep(f"{encoder},{other}")
    assert sum(call.args[1].shape[0] >= 100 for call in fit.call_args_list) == 1
    assert_identical_runs(next(Path("sweep").glob("*other*")), Path("single"))


def test_stopped_sweep_rereads_edited_file(encoder):
    data = shutil.copytree(SAMPLE_FOLDER, Path("data").absolute())
    with stopping_at(2, Path("sweep/auto_sample_default_seed1")):
        sweep(encoder, f"data.path={data}", "seed=1")
    assert list(Path("sweep", DIRECTORY_NAME).glob("*.msgpack"))
    header, _, *rows = (data / "kmhas_train.txt").read_text("utf-8").splitlines(keepends=True)
    (data / "kmhas_train.txt").write_text("".join([header, *rows]), "utf-8")
    sweep(encoder, f"data.path={data}", "seed=2")
    train(encoder, Path("single"), *SETTINGS, f"data.path={data}", "seed=2")
    assert_identical_runs(Path("sweep/auto_sample_default_seed2"), Path("single"))


def test_distill_sweep_scores_teacher_once(run, monkeypatch):
    arguments = "distill", f"checkpoint={run}", "layers=1", "train.epochs=1", "train.device=cpu"
    kmhas(*arguments, "seed=2", "run_dir=single")
    score_texts = spy_on(monkeypatch, ensemble, "score_texts")
    kmhas(*arguments, "seed=1,2", "run_dir=sweep", "-m")
    assert score_texts.call_count == 1
    assert_identical_runs(next(Path("sweep").glob("*_seed2")), Path("single"))


def test_teachers_do_not_share_scores(run, encoder):
    train(encoder, Path("other"), *SETTINGS)
    corpus, texts = load_corpus(data_config("sample")), ["바보", "좋은 기사"]
    teachers = [ensemble.Ensemble.load([str(path)], ngrams=False) for path in (run, "other")]
    expected = [teacher.scores(texts, corpus, CPU_WORLD) for teacher in teachers]
    with activate_cache(Path("sweep")):
        actual = [teacher.scores(texts, corpus, CPU_WORLD) for teacher in teachers]
    np.testing.assert_array_equal(actual, expected)


def test_parity_sample_has_row_with_most_tokens(encoder):
    texts = [*(f"기사 {number}" for number in range(1000)), "가 " * 110, "☃" * 230]
    labels = np.arange(len(texts))[:, None] % 2 == [0, 1]
    rows = fitting.TrainingRows(texts, labels, {}, BINARY)
    options = fitting.DatasetOptions.from_recipe(run_config().recipe, 128, {})
    tokenizer = load_tokenizer(encoder_config(encoder))
    sample = preprocessing.build_sample_dataset(rows, labels, tokenizer, options)
    assert sample.sequences.lengths[: len(sample)].max() == 112


@pytest.fixture
def blocked_fit(monkeypatch):
    """The fit of the full training split waits until the returned event is set."""
    released, fit = threading.Event(), ngrams.NgramModel.fit

    def wait_and_fit(characters, labels, *arguments):
        deadline = time.monotonic() + 60
        while len(labels) >= 100 and not released.wait(0.01):
            raise_if_cancelled()
            if time.monotonic() > deadline:
                released.set()
                raise TimeoutError
        return fit(characters, labels, *arguments)

    monkeypatch.setattr(fitting.NgramModel, "fit", wait_and_fit)
    return released


def test_parity_check_overlaps_teacher_fit(encoder, monkeypatch, blocked_fit):
    choose_path = stages.choose_path
    monkeypatch.setattr(stages, "choose_path", lambda *a: (choose_path(*a), blocked_fit.set())[0])
    assert train(encoder, Path("run"), *SETTINGS)["speed"]["path"] == "packed"


def test_error_cancels_teacher_fit(encoder, blocked_fit):
    message = refusal(*train_arguments(encoder, "run", *SETTINGS, "encoder.frozen_layers=9"))
    assert "frozen_layers=9" in message
    assert not blocked_fit.is_set()


@pytest.fixture
def problems(monkeypatch):
    monkeypatch.setattr(batched_products, "MIN_BATCHED_NONZEROS", 0)
    monkeypatch.setattr(batched_products, "cpu_count", lambda: 2)
    rng = np.random.default_rng(0)
    matrix = sparse.csr_matrix((rng.random((300, 500)) < 0.1).astype(np.float32))
    return matrix, [rng.random(300) < frequency for frequency in np.linspace(0, 0.9, 12)]


def test_batched_products_are_bit_identical(problems, monkeypatch):
    matrix, columns = problems
    embedding_bag = spy_on(monkeypatch, batched_products.functional, "embedding_bag")
    fits = batched_products.map_with_batched_products(fit_label, matrix, columns)
    assert embedding_bag.called
    for (weights, bias), column in zip(fits, columns, strict=True):
        expected_weights, expected_bias = fit_label(matrix, column)
        np.testing.assert_array_equal(weights, expected_weights)
        assert bias == expected_bias


@pytest.mark.parametrize("failing_function", ["solver", "product"])
def test_batched_products_propagate_errors(problems, monkeypatch, failing_function):
    matrix, columns = problems

    def fit_or_raise(proxy, column):
        if failing_function == "solver" and column is columns[3]:
            raise MemoryError
        return fit_label(proxy, column)

    if failing_function == "product":
        monkeypatch.setattr(batched_products, "_compute_products", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        batched_products.map_with_batched_products(fit_or_raise, matrix, columns)
