"""Metrics through the OpenTelemetry API. No label names a subject."""

from collections.abc import Callable
from typing import Any

from opentelemetry import metrics as otel

from .. import signals
from ..core import environment
from ..core.decision import Decision
from ..limiter import hooks
from ..limiter.state import RequestState

_BUCKETS = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0]


def instrument(meter_provider: otel.MeterProvider | None = None) -> Callable[[], None]:
    """Starts measuring, and returns a function that stops it. Call it once, from an AppConfig.ready()."""
    recorder = _Recorder(otel.get_meter("django_ratelimit_plans", meter_provider=meter_provider))
    receivers: dict[Any, Callable[..., None]] = {
        signals.limit_exceeded: recorder.refused,
        signals.store_failed: recorder.store_failed,
        signals.store_recovered: recorder.store_recovered,
    }

    def stop() -> None:
        environment.recorder = None
        hooks.observers[:] = [each for each in hooks.observers if not isinstance(each, _Recorder)]
        for signal in receivers:
            signal.disconnect(dispatch_uid=__name__)

    stop()  # a second call replaces the first
    environment.recorder = recorder
    hooks.observers.append(recorder)
    for signal, receiver in receivers.items():
        signal.connect(receiver, weak=False, dispatch_uid=__name__)
    return stop


class _Recorder:
    def __init__(self, meter: otel.Meter) -> None:
        self._decisions = meter.create_counter(
            "ratelimit.decisions", "{decision}", "By limit, plan and outcome."
        )
        self._outages = meter.create_counter(
            "ratelimit.store.outages", "{outage}", "Times that a worker lost its store."
        )
        self._down = meter.create_up_down_counter(
            "ratelimit.store.down", "{worker}", "Workers without their store now."
        )
        self._duration = meter.create_histogram(
            "ratelimit.store.duration",
            "s",
            "One call to the store.",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        )

    def __call__(self, state: RequestState) -> None:
        """As an observer, it counts the limits that have allowed a request."""
        if state.steps and state.evaluation and state.call and state.refusal is None:
            plan = state.evaluation.known_plan
            for limit in {each.counter: each for each in state.call.limit_set.limits}.values():
                if not limit.rule.shadow:
                    self._count(limit.rule.name, plan and plan.slug, "allowed")

    def refused(self, decision: Decision, plan: str | None, shadow: bool, **kwargs: Any) -> None:
        self._count(decision.name, plan, "shadow" if shadow else "refused")

    def store_called(self, seconds: float) -> None:
        self._duration.record(seconds)

    def store_failed(self, **kwargs: Any) -> None:
        self._outages.add(1)
        self._down.add(1)

    def store_recovered(self, **kwargs: Any) -> None:
        self._down.add(-1)

    def _count(self, limit_name: str, plan: str | None, outcome: str) -> None:
        self._decisions.add(
            1,
            {"ratelimit.limit.name": limit_name, "ratelimit.plan": plan or "", "ratelimit.outcome": outcome},
        )
