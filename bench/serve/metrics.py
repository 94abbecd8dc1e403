"""`GET /metrics`, for Prometheus."""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from bench.cascade.audit import AuditStatus
from bench.cascade.certificate import Certificate
from bench.cascade.reasons import Reason
from bench.serve.access import check_access
from bench.serve.config import ServerConfig
from bench.serve.limits import Dispatcher

Audits = Callable[[], Mapping[str, AuditStatus]]
"""Gives each audit by its folder of heads. A cascade's one audit has the name ""."""

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Metrics:
    def __init__(
        self, config: ServerConfig, queues: Mapping[str, Dispatcher], audits: Audits | None
    ) -> None:
        self._config = config
        self._registry = registry = CollectorRegistry()
        self._requests = Counter(
            "bench_requests", "Requests received.", ["route", "status"], registry=registry
        )
        self._seconds = Histogram(
            "bench_request_seconds",
            "The latency of answered requests, queueing included.",
            ["answered_by"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        self.novel = Counter(
            "bench_novel", "Requests unlike any that the arm learned from.", registry=registry
        )
        self.fallbacks = Counter(
            "bench_fallbacks", "Requests sent to the fallback.", ["reason"], registry=registry
        )
        self._saved_calls = Counter(
            "bench_saved_calls", "Calls that the fallback never got.", registry=registry
        )
        self._saved_tokens = Counter(
            "bench_saved_tokens",
            "The tokens of the saved calls, estimated from the mean of the certified calls.",
            ["kind"],
            registry=registry,
        )
        for reason in get_args(Reason) if audits else ():
            self.fallbacks.labels(reason)  # so that a rate exists before the first of a kind
        running = Gauge("bench_running", "Requests being answered.", ["queue"], registry=registry)
        waiting = Gauge("bench_waiting", "Requests queued.", ["queue"], registry=registry)
        for name, queue in queues.items():
            running.labels(name).set_function(partial(getattr, queue, "running"))
            waiting.labels(name).set_function(partial(getattr, queue, "waiting"))
        if log := config.log:
            stopped = Gauge("bench_log_stopped", "1 while --log is unwritable.", registry=registry)
            stopped.set_function(lambda: log.has_stopped)
            lost = Gauge("bench_log_lost", "Calls that are missing from --log.", registry=registry)
            lost.set_function(lambda: log.lost_calls)
        if audits:
            registry.register(_AuditCollector(audits))

    def count(self, route: str, response: Response, started: float) -> None:
        self._requests.labels(route, int(response.status_code)).inc()
        if response.status_code == 200 and (who := response.headers.get("x-bench-answered-by")):
            self._seconds.labels(who).observe(time.perf_counter() - started)

    def count_saved(self, certificate: Certificate | None) -> None:
        self._saved_calls.inc()
        if certificate:
            self._saved_tokens.labels("input").inc(certificate.input_tokens)
            self._saved_tokens.labels("output").inc(certificate.output_tokens)

    async def respond(self, request: Request) -> Response:
        check_access(request.headers, self._config)
        return Response(generate_latest(self._registry), media_type=_CONTENT_TYPE)


_AUDIT_METRICS = (
    (CounterMetricFamily, "sampled", "sampled", "Requests in the audit's sample."),
    (CounterMetricFamily, "changed", "changed", "Audited local answers that differed."),
    (CounterMetricFamily, "lost", "lost", "Audits to which the fallback gave no reply."),
    (GaugeMetricFamily, "budget", "budget", "The share of answers that may change."),
    (GaugeMetricFamily, "broken", "is_broken", "1 once the audit has raised the alarm."),
)


class _AuditCollector(Collector):
    def __init__(self, audits: Audits) -> None:
        self._audits = audits

    def collect(self) -> Iterator[Metric]:
        audits = self._audits()
        for family, name, field, meaning in _AUDIT_METRICS:
            metric = family(f"bench_audit_{name}", meaning, labels=["fitted"])
            for folder, status in audits.items():
                metric.add_metric([folder] if folder else [], getattr(status, field))
            yield metric
