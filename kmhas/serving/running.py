"""From settings to a server that listens until it is told to stop."""

import ipaddress
import logging
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import uvicorn

from kmhas.config import listed
from kmhas.config.commands import ServeConfig
from kmhas.decision.allowed import allowed_words
from kmhas.decision.prediction import Predict
from kmhas.errors import KmhasError
from kmhas.inference.predictor import Predictor
from kmhas.serving.app import Server
from kmhas.serving.batcher import Batcher
from kmhas.serving.categories import Categories
from kmhas.serving.moderations import Moderations
from kmhas.serving.native import Native
from kmhas.serving.perspective import Perspective, language_of
from kmhas.serving.protocol import Api

log = logging.getLogger(__name__)

KEY_VARIABLE = "KMHAS_API_KEY"
KEEP_ALIVE_SECONDS = 75  # longer than a proxy's usual 60, so that it closes first


def serve(config: ServeConfig) -> None:
    key = os.environ.get(KEY_VARIABLE, "").strip() or None
    if key and not (key.isascii() and key.isprintable()):
        raise KmhasError(f"{KEY_VARIABLE} must be printable ASCII, as it is sent in a header")
    with _listener(config.host, config.port, key is not None) as listener:
        app = _server(config, key).app()
        host, port = listener.getsockname()[:2]
        settings = uvicorn.Config(
            app,
            http="h11",  # httptools loses the body of a request that offers HTTP/2, as Java's do
            ws="none",
            access_log=False,  # a query may hold the key
            log_level="error",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        server = uvicorn.Server(settings)
        # uvicorn finishes what it accepted, and then raises the signal again.
        signal.signal(signal.SIGTERM, server.handle_exit)
        log.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        server.run([listener])


def _server(config: ServeConfig, key: str | None) -> Server:
    allowed = None if config.allow is None else allowed_words(config.allow)
    # OpenMP keeps a team for each thread that has used it, and two teams slow each other down.
    model_thread = ThreadPoolExecutor(1)
    predictor = model_thread.submit(Predictor.of, config).result()
    predictor.check_can_predict(needs_harm=allowed is not None)
    space, checksum = predictor.manifest.rule.space, predictor.checksum()
    categories = Categories.of(space, listed(config.label_map))
    log.info("Besides any harm, it judges: %s", ", ".join(sorted(categories.labels)) or "nothing")
    scanner = partial(predictor.scanner, allowed)
    model_thread.submit(Predict(), ["준비"], scanner()).result()  # the first call is the slowest
    apis: list[Api] = [
        Native(space),
        Moderations(categories, f"kmhas-{checksum}"),
        Perspective(categories, language_of(config.language)),
    ]
    about = {"checksum": checksum, "format": predictor.manifest.format, "labels": space.names}
    return Server(apis, Batcher(scanner, model_thread), key, about)


def _listener(host: str, port: int, has_key: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (has_key or ipaddress.ip_address(address[0]).is_loopback):
            raise KmhasError(f"host={host} is open to other machines, so set {KEY_VARIABLE}")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise KmhasError(f"cannot listen on host={host} port={port}: {error}") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # each connection inherits it
    return listener
