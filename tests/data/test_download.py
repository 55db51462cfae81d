import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from kmhas.corpora.download import PinnedFile, cache_folder
from kmhas.corpora.loading import load_corpus
from kmhas.errors import KmhasError
from kmhas.studies.beep import contest_writer
from tests.standins import data_config

CONTENT = "document\tlabel\n좋아요\t8\n".encode()
FILE = PinnedFile("owner/name/commit", "corpus data/a.txt", hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.path)
            self.send_response(
                503 if len(self.server.requests) <= self.server.busy else self.server.status
            )
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(self.server.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status, server.body = [], 200, CONTENT
        server.busy = 0
        monkeypatch.setattr("kmhas.corpora.download.SECONDS_BEFORE_RETRIES", (0, 0))
        monkeypatch.setenv("KMHAS_MIRROR", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_file_is_downloaded_once_and_again_if_the_cache_is_damaged(server):
    assert FILE.fetch("").read_bytes() == FILE.fetch("").read_bytes() == CONTENT
    assert server.requests == ["/owner/name/commit/corpus%20data/a.txt"]
    FILE.fetch("").write_bytes(b"damaged")
    assert FILE.fetch("").read_bytes() == CONTENT


def test_a_busy_server_is_tried_again(server):
    server.busy = 2
    assert FILE.fetch("").read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [(200, CONTENT[:9], "complete"), (200, CONTENT[::-1], "damaged"), (404, CONTENT, "404")],
)
def test_a_bad_reply_names_the_file_and_the_remedy_and_is_not_cached(server, status, body, cause):
    server.status, server.body = status, body
    with pytest.raises(KmhasError, match=rf"kmhas_train\.txt.*{cause}.*data\.path="):
        load_corpus(data_config("kmhas"))
    assert not list(cache_folder().rglob("*.*"))


def test_the_pins_are_those_of_the_upstream_files(real, tmp_path, monkeypatch):
    from kmhas.corpora.published import BEEP_REPOSITORY

    upstream = tmp_path / "mirror" / BEEP_REPOSITORY
    upstream.parent.mkdir(parents=True)
    upstream.symlink_to(real / "data/beep")
    monkeypatch.setenv("KMHAS_MIRROR", (tmp_path / "mirror").as_uri())
    corpus = load_corpus(data_config("beep", target="hate"))
    assert corpus.sizes["test"] == 471 and contest_writer(corpus.config)
