"""Metrics through the OpenTelemetry API. No label names a subject."""

from collections.abc import Callable, Sequence
from typing import Any

from django.dispatch import Signal
from opentelemetry import metrics

from .. import signals, stores
from ..core.decision import Decision
from ..limiter.admission import allowed
from ..limiter.counting import Check

_BUCKETS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0]


def instrument(meter_provider: metrics.MeterProvider | None = None) -> Callable[[], None]:
    """Call it once, from an AppConfig.ready(). Returns a function that stops the measuring."""
    meter = metrics.get_meter("django_ratelimit_plans", meter_provider=meter_provider)
    decisions = meter.create_counter("ratelimit.decisions", "{decision}", "By limit, plan and outcome.")
    outages = meter.create_counter("ratelimit.store.outages", "{outage}", "Times that a worker lost Redis.")
    down = meter.create_up_down_counter("ratelimit.store.down", "{worker}", "Workers without Redis now.")
    latency = meter.create_histogram(
        "ratelimit.store.duration",
        "s",
        "One call to the store.",
        explicit_bucket_boundaries_advisory=_BUCKETS,
    )

    def on_allowed(checks: Sequence[Check], plan: str | None, **kwargs: Any) -> None:
        for check in checks:
            if not check.rule.shadow:
                decisions.add(1, {"limit": check.rule.name, "plan": plan or "", "outcome": "allowed"})

    def on_refused(decision: Decision, plan: str | None, shadow: bool, **kwargs: Any) -> None:
        decisions.add(
            1, {"limit": decision.name, "plan": plan or "", "outcome": "shadow" if shadow else "refused"}
        )

    def on_failed(**kwargs: Any) -> None:
        outages.add(1)
        down.add(1)

    receivers: dict[Signal, Callable[..., None]] = {
        allowed: on_allowed,
        signals.limit_exceeded: on_refused,
        stores.called: lambda seconds, **kwargs: latency.record(seconds),
        signals.store_failed: on_failed,
        signals.store_recovered: lambda **kwargs: down.add(-1),
    }
    for signal, receiver in receivers.items():
        signal.connect(receiver, weak=False, dispatch_uid=__name__)

    def stop() -> None:
        for signal in receivers:
            signal.disconnect(dispatch_uid=__name__)

    return stop
