"""What /metrics reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    """One server's. No label takes its value from a request, so their number is bounded."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "lamina_requests", "Requests answered.", ["path", "status"], registry=registry
        )
        self.seconds = Histogram(
            "lamina_request_seconds",
            "From a request's headers to the end of its answer.",
            ["path"],
            buckets=_SECONDS,
            registry=registry,
        )
        self.queued = Gauge(
            "lamina_queued_requests", "Requests being read, waiting or running.", registry=registry
        )
        self.batch_size = Histogram(
            "lamina_batch_examples",
            "Examples taken from the queue together.",
            buckets=[1 << power for power in range(9)],
            registry=registry,
        )
        self.generated = Counter("lamina_generated_tokens", "Tokens generated.", registry=registry)
