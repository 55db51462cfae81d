import subprocess
from contextlib import contextmanager

import pytest

from tests.standins import ROOT, spawn

pytest.importorskip("starlette", reason="needs the serve extra")
pytest.importorskip("onnxruntime", reason="needs the onnx extra")

MODEL, KEY = ROOT / "tests/frozen/v2/onnx", "s3cret-key"
ABUSE, KIND = "젠장 닥쳐라", "좋은 기사 감사합니다"


@contextmanager
def serving(*settings, checkpoint=MODEL, key=""):
    """A real server on loopback: its process, and its address."""
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    arguments = "serve", f"checkpoint={checkpoint}", "port=0", *settings
    with spawn(*arguments, env={"KMHAS_API_KEY": key}, **output) as process:
        try:
            lines = (line for line in process.stdout if line.startswith("Serving on"))
            yield process, next(lines).split()[-1]
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="session")
def url():
    with serving(key=KEY) as (_, address):
        yield address
