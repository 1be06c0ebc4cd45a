import pytest
from django.contrib.admin.models import LogEntry

from django_ratelimit_plans import set_plan
from django_ratelimit_plans.models import Endpoint, Limit, LoginRule, Plan
from tests.shortcuts import ADMIN, endpoint, limit, passed, plan, with_token

from .helpers import confirm

pytestmark = pytest.mark.usefixtures("db", "clock")


def text_of(client, page, **query):
    response = client.get(f"{ADMIN}/{page}", query, follow=True)
    assert response.status_code == 200
    return " ".join(response.text.split())


def plan_form(*rows):
    data = {
        "slug": "gold",
        "default_for": "nobody",
        "limits-TOTAL_FORMS": len(rows),
        "limits-INITIAL_FORMS": 0,
    }
    for number, row in enumerate(rows):
        row = {
            "name": "requests",
            "endpoint": endpoint().pk,
            "per": "subject",
            "counts": "requests",
            "mode": "enforce",
            **row,
        }
        data.update({f"limits-{number}-{name}": value for name, value in row.items()})
    return data


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"rate": "5/banana"}], "is not a rate"),
        ([{"rate": "1/m"}, {"rate": "2/m"}], "already the limit"),
        ([{"rate": "1/m", "endpoint": ""}], "required"),
    ],
)
def test_a_plans_page_refuses_bad_limits(admin_client, rows, cause):
    assert cause in admin_client.post(f"{ADMIN}/plan/add/", plan_form(*rows)).text
    assert not Plan.objects.exists()


def test_a_plan_is_made_with_its_limits_copied_and_kept_while_it_has_customers(admin_client):
    limit("9/m")
    admin_client.post(f"{ADMIN}/plan/add/", plan_form({"rate": "5/m"}))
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
    assert "must agree" in admin_client.post(f"{ADMIN}/limit/{row.pk}/change/", form).text
    confirm(
        admin_client, admin_client.post(f"{ADMIN}/limit/{row.pk}/change/", {**form, "update_same_name": "on"})
    )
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
