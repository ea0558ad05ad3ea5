"""Prometheus metrics of this console's own work."""

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)


class Traffic:
    def __init__(self) -> None:
        disable_created_metrics()
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "gridwarden_http_requests",
            "Requests answered.",
            ("method", "route", "status"),
            registry=registry,
        )
        self.seconds = Histogram(
            "gridwarden_http_request_seconds",
            "Time until an answer begins.",
            ("method", "route"),
            buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10),
            registry=registry,
        )
        self.published = Counter(
            "gridwarden_http_events",
            "Events that Kafka took from this console.",
            ("stream",),
            registry=registry,
        )
        self.subscribers = Gauge(
            "gridwarden_http_subscribers", "Open streams of server-sent events.", registry=registry
        )
