"""The figures that Prometheus reads at /metrics."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Monitor:
    def __init__(self, queued: Callable[[], float]) -> None:
        self.registry = registry = CollectorRegistry()
        self._requests = Counter(
            "kmhas_requests", "Requests", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "kmhas_request_seconds", "Time to answer", ["route"], registry=registry, buckets=SECONDS
        )
        self._texts = Counter("kmhas_texts", "Texts scored", registry=registry)
        self._flagged = Counter("kmhas_flagged_texts", "Texts flagged", registry=registry)
        self._share = Gauge("kmhas_flagged_ratio", "Their share since the start", registry=registry)
        Gauge("kmhas_queue_requests", "Accepted, not yet answered", registry=registry).set_function(
            queued
        )
        ProcessCollector(registry=registry)
        self._all_texts = self._all_flagged = 0

    def answered(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        if status == 200:  # refusals are quick, and would hide a slow server
            self._seconds.labels(route).observe(seconds)

    def scored(self, texts: int, flagged: int) -> None:
        self._texts.inc(texts)
        self._flagged.inc(flagged)
        self._all_texts, self._all_flagged = self._all_texts + texts, self._all_flagged + flagged
        self._share.set(self._all_flagged / max(self._all_texts, 1))
