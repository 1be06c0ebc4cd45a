import pytest

from django_ratelimit_plans.views import usage_view
from tests.shortcuts import limit, passed, with_token

pytestmark = pytest.mark.usefixtures("store", "clock")


def test_the_usage_endpoint_costs_nothing_and_answers_an_exhausted_caller(sam, rf):
    limit("2/m", of="free")
    limit("9/m", "site", per="global")
    client = with_token(sam)
    assert passed(client, "/api/usage/", 5) + passed(client, "/api/drf/", 5) == 7
    expected = {
        "plan": "free",
        "limits": [
            {
                "name": "requests",
                "limit": 2,
                "used": 2,
                "remaining": 0,
                "reset": 60,
                "credits": 0,
                "overage": 0,
                "owed": 0,
                "soft": False,
                "period_start": None,
                "period_end": None,
                "max_overage": None,
                "billing_period_overage": None,
            }
        ],
    }
    assert client.get("/api/usage/").json() == expected
    request = rf.get("/")
    request.user = sam
    assert b'"used": 2' in usage_view(request).content
