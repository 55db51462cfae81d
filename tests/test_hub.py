"""Hub calls, against a mock on loopback. The client reads its settings at import, so each runs in a
subprocess."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from kmhas import KmhasError, hub
from kmhas.hub import access_hub
from kmhas.model.sources import download
from tests.standins import ROOT

COMMIT = "a" * 40
DOWNLOAD_MODEL = "sources.download('owner/name', None, False, 'use a copy').path / 'config.json'"
LOAD_DATASET = "own._load_hub('owner/name')"


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = 200, {"X-Repo-Commit": COMMIT, "ETag": '"b"'}, b"{}"
        if self.server.mode == "stalled":
            self.server.released.wait()
            return
        if self.server.mode == "gated" and "/resolve/" in self.path:
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        elif self.server.mode == "broken":
            status = 500
        elif self.server.mode == "missing":
            status, headers = 401, {"X-Error-Code": "RepoNotFound"}
        elif "/tree/" in self.path:
            entry = {"type": "file", "path": "config.json", "size": len(body), "oid": "b"}
            body = json.dumps([entry]).encode()
        elif self.path.startswith("/api/"):
            info = {"id": "owner/name", "sha": COMMIT, "siblings": [{"rfilename": "config.json"}]}
            body = json.dumps(info).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def call_hub(tmp_path):
    def run_client(expression, mode, etag_timeout):
        server.mode = mode
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("HF_")
        } | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_ETAG_TIMEOUT": str(etag_timeout),
            "HF_HUB_DOWNLOAD_TIMEOUT": str(etag_timeout),
        }
        code = (
            "from kmhas import KmhasError; from kmhas.corpora import own\n"
            "from kmhas.model import sources\n"
            f"try: print(({expression}).read_text())\n"
            "except KmhasError as error: print(error)"
        )
        command = [sys.executable, "-P", "-c", code]
        environment["PYTHONPATH"] = os.pathsep.join([str(ROOT), *sys.path])
        return subprocess.check_output(command, env=environment, text=True, timeout=120).strip()

    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.released = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield run_client
        server.released.set()
        server.shutdown()


def test_download_accepts_timeouts_that_overflow_epoll(call_hub):
    assert call_hub(DOWNLOAD_MODEL, "available", etag_timeout=1_500_000_000) == "{}"


def test_repo_info_times_out_on_stalled_endpoint(call_hub):
    message = call_hub(DOWNLOAD_MODEL, "stalled", etag_timeout=1)
    assert "Timeout" in message
    assert message.endswith("use a copy")


def test_stalled_endpoint_falls_back_to_cached_snapshot(call_hub):
    call_hub(DOWNLOAD_MODEL, "available", etag_timeout=10)
    assert call_hub(DOWNLOAD_MODEL, "stalled", etag_timeout=1) == "{}"


@pytest.mark.parametrize("expression", [DOWNLOAD_MODEL, LOAD_DATASET], ids=["model", "dataset"])
@pytest.mark.parametrize(("mode", "cause"), [("gated", "is a gated"), ("missing", "exist on the")])
def test_access_error_names_token_and_not_network(call_hub, expression, mode, cause):
    message = call_hub(expression, mode, etag_timeout=1_500_000_000)
    assert cause in message
    assert "HF_TOKEN" in message
    assert "network" not in message


@pytest.mark.parametrize(("requested", "expected"), [(None, 60), (5, 5), (1e9, 600)])
def test_timeout_is_clamped(monkeypatch, requested, expected):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    request = SimpleNamespace(extensions={"timeout": {"read": requested}})
    hub._clamp_timeouts(request)
    assert request.extensions["timeout"] == {"read": expected}


def test_server_error_names_status(call_hub):
    assert call_hub(DOWNLOAD_MODEL, "broken", etag_timeout=10).endswith("500; try again later")


def test_offline_mode_is_named():
    with pytest.raises(KmhasError, match=r"HF_HUB_OFFLINE is set.*use a copy"):
        download("owner/name", None, False, "use a copy")


def test_other_errors_get_no_network_hint():
    with pytest.raises(KmhasError, match=r"config name is missing\)$"), access_hub("a/b", "hint"):
        raise ValueError("config name is missing")


def test_custom_client_factory_is_used_and_restored():
    import huggingface_hub
    from huggingface_hub.utils import _http

    def create_client():
        client = _http.default_client_factory()
        client.headers["x-custom"] = "1"
        return client

    huggingface_hub.set_client_factory(create_client)
    try:
        hook_count = len(huggingface_hub.get_session().event_hooks["request"])
        with access_hub("owner/name", ""):
            assert huggingface_hub.get_session().headers["x-custom"] == "1"
        assert huggingface_hub.get_session().headers["x-custom"] == "1"
        assert len(huggingface_hub.get_session().event_hooks["request"]) == hook_count
    finally:
        huggingface_hub.set_client_factory(_http.default_client_factory)
