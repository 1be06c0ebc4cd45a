import pytest
from django.contrib.admin.models import LogEntry

from django_ratelimit_plans import set_plan
from django_ratelimit_plans.models import Endpoint, Limit, LoginRule
from tests.shortcuts import ADMIN, endpoint, limit, passed, plan, with_token

from .helpers import confirm

pytestmark = pytest.mark.usefixtures("db", "clock")


def text_of(client, page, **query):
    response = client.get(f"{ADMIN}/{page}", query, follow=True)
    assert response.status_code == 200
    return " ".join(response.text.split())


def test_a_plan_is_copied_with_its_limits_and_kept_while_it_has_customers(admin_client):
    limit("5/m", of="gold")
    for _ in range(2):
        admin_client.post(f"{ADMIN}/plan/{plan('gold').pk}/copy/")
        LogEntry.objects.all().delete()  # or the next would be taken for a double click
    assert [row.plan.slug for row in Limit.objects.filter(rate="5/m")] == ["gold", "gold-copy", "gold-copy2"]
    set_plan("org:1", "gold")
    assert (
        "Give each another plan"
        in admin_client.post(f"{ADMIN}/plan/{plan('gold').pk}/delete/", {"post": "yes"}).text
    )


def test_limits_of_one_name_can_move_together(admin_client):
    row = limit("1/m")
    limit("2/m", of="pro")
    form = {
        "name": "requests",
        "rate": "1/m",
        "endpoint": row.endpoint_id,
        "per": "ip",
        "counts": "requests",
        "status": 429,
        "mode": "enforce",
    }
    assert "must agree" in admin_client.post(f"{ADMIN}/limit/add/", {**form, "plan": plan("free").pk}).text
    confirm(admin_client, admin_client.post(f"{ADMIN}/limit/{row.pk}/change/", form))
    assert set(Limit.objects.values_list("per", flat=True)) == {"ip"}


def test_an_endpoint_shows_its_urls_and_warns_of_none(admin_client):
    page = text_of(admin_client, f"endpoint/{endpoint('items', '/api/items/7/*').pk}/change/")
    assert "/api/items/&lt;pk&gt;/" in page
    assert "<code>/api/plain/" not in page
    saved = admin_client.post(
        f"{ADMIN}/endpoint/add/", {"slug": "typo", "paths": "/aip/*", "cost": 1}, follow=True
    )
    assert "No URL of this project matches" in saved.text
    assert Endpoint.objects.filter(slug="typo").exists()


def test_a_shadow_limit_is_reviewed_and_enforced(admin_client, sam):
    limit("9/m")
    trial = limit("1/m", mode="shadow")
    passed(with_token(sam), "/api/drf/", 3)
    ((_, row),) = admin_client.get(f"{ADMIN}/limit/{trial.pk}/shadow/").context["refused"]
    assert (row["name"], row["total"]) == ("sam", 2)
    admin_client.post(f"{ADMIN}/limit/{trial.pk}/enforce/")
    assert list(Limit.objects.values_list("rate", "mode")) == [("1/m", "enforce")]
    rule = LoginRule.objects.create(per="ip", rate="9/m", mode="shadow")
    admin_client.post(f"{ADMIN}/loginrule/{rule.pk}/enforce/")
    assert LoginRule.objects.get(per="ip").rate == "9/m"
