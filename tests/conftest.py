import atexit
import gc
import os
from pathlib import Path

# Before the libraries read them. Tiny models gain nothing from threads.
os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():  # before Triton is imported, which torch's compiler would do
    os.environ["TRITON_INTERPRET"] = "1"

from tests.standins import RUN_SETTINGS, train, write_encoder

atexit.register(gc.unfreeze)  # or Triton reports its frozen objects as leaked
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    gc.freeze()  # each job ends with a collection, which would walk all that the libraries hold
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KMHAS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("KMHAS_MIRROR", (tmp_path / "no-mirror").as_uri())


@pytest.fixture
def large_tiles(monkeypatch):
    """Triton's interpreter takes as long for a small tile of attention as for a large one."""
    pytest.importorskip("triton")
    if not torch.cuda.is_available():
        monkeypatch.setattr("kmhas.model.fused.attention.FP32_TILE", 64)


@pytest.fixture(scope="session")
def real():
    """The folder of real corpora and vocabularies that docs/development.md describes."""
    if not os.environ.get("KMHAS_TEST_DATA"):
        pytest.skip("KMHAS_TEST_DATA is not set")
    return Path(os.environ["KMHAS_TEST_DATA"])


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def run(encoder, tmp_path_factory):
    """A finished run of the default recipe, which has learned something. Do not change it."""
    folder = tmp_path_factory.mktemp("run")
    train(encoder, folder, *RUN_SETTINGS)
    return folder
