"""Files pinned to a commit and a hash, downloaded once into a cache."""

import hashlib
import logging
import os
import time
import urllib.parse
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kmhas.errors import KmhasError, one_line
from kmhas.files import staged

log = logging.getLogger(__name__)

UPSTREAM = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 30
SECONDS_BEFORE_RETRIES = (0.5, 2)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "kmhas")
    return Path(os.environ.get("KMHAS_CACHE", default)).expanduser()


@dataclass(frozen=True)
class PinnedFile:
    repository: str  # owner/name/commit
    path: str
    digest: str  # a git blob id or a sha256

    def matches(self, content: bytes) -> bool:
        blob_id = hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False)
        return self.digest in (blob_id.hexdigest(), hashlib.sha256(content).hexdigest())

    def fetch(self, remedy: str) -> Path:
        """The verified copy in the cache. `remedy` tells users what to do if this fails."""
        cached = cache_folder() / self.repository / self.path
        if cached.is_file() and self.matches(cached.read_bytes()):
            return cached
        host = os.environ.get("KMHAS_MIRROR", UPSTREAM).rstrip("/")
        url = f"{host}/{self.repository}/{urllib.parse.quote(self.path)}"
        log.info("Downloading %s", url)
        try:
            content = _get(url)
        except Exception as error:  # the HTTP library's errors have no base in common with OSError
            raise KmhasError(
                f"could not download {url} ({one_line(error)[:200]}); {remedy}"
            ) from error
        if not self.matches(content):
            raise KmhasError(f"{url} arrived damaged: its hash is not the pinned one; {remedy}")
        with staged(cached) as partial:
            partial.write_bytes(content)
        return cached


def _get(url: str) -> bytes:
    """By the hub client's HTTP library, which brings its own certificates."""
    if url.startswith("file:"):  # a mirror on a shared disk
        return Path(urllib.request.url2pathname(urllib.parse.urlsplit(url).path)).read_bytes()
    from huggingface_hub import get_session

    # A client of our own, as HF_HUB_OFFLINE would stop the hub's from reaching a local mirror.
    with type(get_session())(follow_redirects=True, timeout=TIMEOUT_SECONDS) as client:
        for seconds in SECONDS_BEFORE_RETRIES:
            with suppress(Exception):  # the last try names the cause
                if (reply := client.get(url)).status_code < 500 and reply.status_code != 429:
                    break
            time.sleep(seconds)
        else:
            reply = client.get(url)
    return reply.raise_for_status().content
