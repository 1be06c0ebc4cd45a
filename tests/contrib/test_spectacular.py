import pytest
from django.urls import path
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.validation import validate_schema
from rest_framework import generics, serializers

from django_ratelimit_plans.contrib.spectacular import AutoSchema
from tests.shortcuts import limit

pytestmark = pytest.mark.usefixtures("db", "clock")


def test_the_openapi_schema_has_the_429_and_the_headers(client):
    class Thing(serializers.Serializer):
        name = serializers.CharField()

    class Things(generics.ListAPIView):
        schema, serializer_class, authentication_classes = AutoSchema(), Thing, []

    urls = [path("limited/", Things.as_view()), path("free/", Things.as_view(throttle_classes=[]))]
    schema = SchemaGenerator(patterns=urls).get_schema(public=True)
    validate_schema(schema)
    limited, free = (schema["paths"][url]["get"]["responses"] for url in ("/limited/", "/free/"))
    assert (list(free), list(limited)) == (["200"], ["200", "402", "403", "429", "503"])
    assert set(limited["200"]["headers"]) == {"RateLimit", "RateLimit-Policy"}
    limit("1/m")
    client.get("/api/drf/")
    refusal = client.get("/api/drf/")
    assert "Retry-After" in limited["429"]["headers"]
    assert all(name in refusal for name in limited["429"]["headers"])
    assert set(limited["429"]["content"]["application/json"]["schema"]["properties"]) == set(refusal.json())
