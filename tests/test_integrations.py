import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.urls import path
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.validation import validate_schema
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from rest_framework import generics, serializers

from django_ratelimit_plans import set_plan
from django_ratelimit_plans.contrib.otel import instrument
from django_ratelimit_plans.contrib.spectacular import AutoSchema
from django_ratelimit_plans.models import Violation

from .rules import endpoint, limit, passed, statuses, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


@pytest.mark.parametrize("url", ["/ninja/sync/", "/ninja/async/"])
@pytest.mark.parametrize("paths", ["/ninja/*", "/api/*"])
@pytest.mark.parametrize("server", ["wsgi", "asgi"])
def test_ninja_has_the_same_identity_plans_headers_and_log(sam, client, async_client, url, paths, server):
    get = client.get if server == "wsgi" else async_to_sync(async_client.get)
    endpoint(paths=paths)
    limit("1/m", of="anonymous")
    limit("2/m", of="pro")
    set_plan(sam, "pro")
    responses = [get(url, headers={"X-Name": "sam"}) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert responses[0]["RateLimit"] == "limit=2, remaining=1, reset=60"
    assert responses[2].json()["retry_after"] == int(responses[2]["Retry-After"])
    assert Violation.objects.get().label == "sam"
    assert [get(url).status_code for _ in range(2)] == [401, 429]


def test_ninjas_throttle_says_that_it_needs_the_middleware(sam, client, settings):
    settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    with pytest.raises(ImproperlyConfigured, match="RateLimitMiddleware"):
        client.get("/ninja/sync/", headers={"X-Name": "sam"})


def test_the_openapi_schema_has_the_429_and_the_headers(client):
    class Thing(serializers.Serializer):
        name = serializers.CharField()

    class Things(generics.ListAPIView):
        schema, serializer_class, authentication_classes = AutoSchema(), Thing, []

    urls = [path("limited/", Things.as_view()), path("free/", Things.as_view(throttle_classes=[]))]
    schema = SchemaGenerator(patterns=urls).get_schema(public=True)
    validate_schema(schema)
    limited, free = (schema["paths"][url]["get"]["responses"] for url in ("/limited/", "/free/"))
    assert list(free) == ["200"]
    assert set(limited["200"]["headers"]) == {"RateLimit", "RateLimit-Policy"}
    limit("0/m")
    refusal = client.get("/api/drf/")
    assert all(name in refusal for name in limited["429"]["headers"])
    assert set(limited["429"]["content"]["application/json"]["schema"]["properties"]) == set(refusal.json())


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
        ({"limit": "requests", "plan": "free", "outcome": "allowed"}, 3),
        ({"limit": "requests", "plan": "free", "outcome": "refused"}, 1),
    ]
    assert points["ratelimit.store.duration"][0].count == 4
    assert points["ratelimit.store.outages"][0].value == points["ratelimit.store.down"][0].value == 1


def test_korean(client, admin_client):
    limit("0/m")
    assert "요청" in client.get("/api/plain/", headers={"Accept-Language": "ko"}).json()["message"]
    assert "request" in client.get("/api/plain/", headers={"Accept-Language": "en"}).json()["message"]
    assert "요금제" in admin_client.get("/admin/", headers={"Accept-Language": "ko"}).text
