import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from django_ratelimit_plans.contrib.otel import instrument
from tests.shortcuts import limit, passed, statuses, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


def test_metrics(own_redis, sam):
    reader = InMemoryMetricReader()
    stop = instrument(MeterProvider([reader]))
    limit("2/m", of="free")
    statuses(with_token(sam), "/api/drf/", 3)
    own_redis.kill()
    passed(with_token(sam), "/api/drf/", 1)
    stop()
    metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    points = {metric.name: metric.data.data_points for metric in metrics}
    assert [(dict(point.attributes), point.value) for point in points["ratelimit.decisions"]] == [
        ({"ratelimit.limit.name": "requests", "ratelimit.plan": "free", "ratelimit.outcome": "allowed"}, 3),
        ({"ratelimit.limit.name": "requests", "ratelimit.plan": "free", "ratelimit.outcome": "refused"}, 1),
    ]
    assert points["ratelimit.store.duration"][0].count == 4
    assert points["ratelimit.store.outages"][0].value == points["ratelimit.store.down"][0].value == 1
