"""What holds for every page and button: permissions, CSRF, escaping, outages and query counts."""

import re
from datetime import timedelta
from html import unescape

import pytest
from django.contrib import admin
from django.contrib.admin.models import LogEntry
from django.contrib.admin.utils import quote
from django.contrib.auth.models import Permission
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils.timezone import now

from django_ratelimit_plans import charge, grant, set_override, set_plan, waive
from django_ratelimit_plans.admin import PAGES
from django_ratelimit_plans.admin.base import PageAdmin
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.login.locks import current_locks
from django_ratelimit_plans.models import (
    AccessRule,
    Ban,
    BanRule,
    CreditGrant,
    Override,
    Revision,
    Statement,
    Violation,
)
from tests.servers import ROOT
from tests.shortcuts import ADMIN, edit, endpoint, limit, logged_in, passed, plan, with_token

from .helpers import confirm, is_asking

pytestmark = pytest.mark.usefixtures("db", "clock")
HOSTILE = '<script>alert("x")</script>'
LISTS = (
    "overview customer explain lockout plan endpoint limit loginrule assignment override accessrule violation"
    " ban banrule revision"
)


def add_customer(user):
    set_plan(user, "pro")
    set_override(user, "requests", "2/month", reason=HOSTILE)
    AccessRule.objects.create(action="allow", subject=f"org:{HOSTILE}{user.pk}", reason=HOSTILE)
    passed(with_token(user), "/api/drf/", 4)
    rule, _ = BanRule.objects.get_or_create(name="scanners", on="404", rate="9/m")
    Ban.objects.create(
        rule=rule, subject=f"org:{user.pk}", label=HOSTILE, expires_at=now() + timedelta(days=1)
    )
    for _ in range(5):
        Client(REMOTE_ADDR=f"192.0.2.{user.pk % 250}").post(
            "/password/", {"username": user.username, "password": "no"}
        )


@pytest.fixture
def site(sam):
    """The pages, and the buttons with their data and the permissions that they need."""
    limit("5/month", of="pro")
    trial = limit("1/m", "pace", mode="shadow")
    edit(plan("pro"), name=HOSTILE)
    renaming = Revision.objects.latest("pk").pk
    edit(sam, username=HOSTILE)
    add_customer(sam)
    grant(sam, "requests", 1, reference=HOSTILE)
    limit("0/month", "tokens", mode="soft", counts="charges")
    charge(sam, "tokens", 9, tags={HOSTILE[:40].replace(",", "").strip(): HOSTILE})
    waive(sam, "tokens", 1, reference=HOSTILE, reason=HOSTILE)
    writer.stop()
    statement = Statement.objects.create(
        account_id=0,
        subject=f"user:{sam.pk}",
        limit_key="tokens",
        start=10**12,
        end=10**12 + 1,
        invoice=HOSTILE,
    )
    Violation.objects.update(note=HOSTILE, route=HOSTILE)
    customer, violation = f"customer/user:{sam.pk}", Violation.objects.earliest("pk").pk
    pages = [f"{name}/" for name in LISTS.split()] + [
        *(f"{customer}/{tab}/" for tab in ("change", "usage", "billing", "history")),
        f"customer/{quote(f'org:{HOSTILE}')}/change/",
        f"explain/?path=/api/{HOSTILE}&subject=user:{sam.pk}",
        f"explain/login/?subject=user:{sam.pk}",
        f"plan/{plan('pro').pk}/change/",
        f"endpoint/{endpoint().pk}/change/",
        f"limit/{trial.pk}/change/",
        f"limit/{trial.pk}/shadow/",
        f"violation/{violation}/change/",
        f"plan/{plan('pro').pk}/history/",
        f"revision/{renaming}/change/",
    ]
    buttons = [
        (f"{customer}/seats/", {"seats": 2}, "change_assignment"),
        (f"{customer}/statement/", {"statement": statement.pk}, "export_usage"),
        (f"{customer}/plan/", {}, "change_assignment"),
        (f"{customer}/raise/", {"name": "requests", "amount": 9}, "add_override"),
        (f"{customer}/reset/", {"name": "requests"}, "reset_counter"),
        (f"{customer}/take-back/", {"override": Override.objects.get().pk}, "delete_override"),
        (f"{customer}/plan/", {"plan": plan("pro").pk, "days": 3}, "change_assignment"),
        (f"{customer}/end-trial/", {}, "change_assignment"),
        (f"{customer}/grant/", {"name": "requests", "amount": 9}, "grant_credits"),
        (f"{customer}/waive/", {"name": "tokens", "amount": 1, "reason": HOSTILE}, "waive_overage"),
        (f"{customer}/revoke/", {"grant": CreditGrant.objects.get().pk}, "grant_credits"),
        ("customer/export/", {"start": "2020-01-01", "end": "2099-01-31", "by": "day"}, "export_usage"),
        (f"{customer}/block/", {}, "add_accessrule"),
        (f"{customer}/unblock/", {}, "delete_accessrule"),
        (f"ban/{Ban.objects.get().pk}/lift/", {}, "delete_accessrule"),
        ("lockout/unlock/", {"key": current_locks()[0][0].key}, "unlock_login"),
        (f"plan/{plan('pro').pk}/copy/", {}, "add_plan add_limit"),
        (f"limit/{trial.pk}/enforce/", {}, "change_limit"),
        (f"revision/{renaming}/undo/", {}, "restore_revision"),
        ("overview/start/", {}, "add_plan add_limit add_endpoint"),
        ("violation/", {"action": "mark_reviewed", "_selected_action": violation}, "change_violation"),
        ("violation/", {"action": "export", "_selected_action": violation}, "export_violation"),
    ]
    return pages, buttons


@pytest.fixture
def staff(django_user_model):
    user = django_user_model.objects.create_user("staff", is_staff=True)

    def with_permissions(codenames, **options):
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        return logged_in(user, **options)

    return with_permissions


VIEWING = [f"view_{name}" for name in LISTS.split()]


@pytest.mark.parametrize("root", [ADMIN, "/support/django_ratelimit_plans"])
def test_view_only_staff_see_every_page_with_hostile_text_as_text(site, staff, root):
    client, escaped = staff(VIEWING), 0
    for page in site[0]:
        response = client.get(f"{root}/{page}")
        escaped += "&lt;script&gt;alert" in response.text
        assert response.status_code == 200, page
        assert "<script>alert" not in response.text
        assert (f'"{ADMIN}/' in response.text) == (root == ADMIN)
        assert not [button for button, _, _ in site[1] if f'action="{root}/{button}"' in response.text]
    assert escaped, "No page has shown the hostile text."


@pytest.mark.parametrize(
    "name", ["overview", "customer", "violation", "plan", "assignment", "explain", "ban"]
)
def test_no_link_leads_to_a_403(site, staff, name):
    client = staff([f"view_{name}"])
    pages = [client.get(f"{ADMIN}/{page}") for page in site[0] if page.startswith(f"{name}/")]
    links = {link for page in pages for link in re.findall(rf'href="({ADMIN}/[^"]*)"', page.text)}
    assert {client.get(unescape(link), follow=True).status_code for link in links} == {200}


def test_the_manual_has_every_permission():
    section = (ROOT / "docs/admin.md").read_text().partition("## Permissions")[2].partition("\n## ")[0]
    pages = {model: page for model, page in admin.site._registry.items() if model in PAGES}
    needed = set()
    for model, page in pages.items():
        actions = ["view"] if isinstance(page, PageAdmin) else model._meta.default_permissions
        needed |= {f"{action}_{model._meta.model_name}" for action in actions}
        needed |= {codename for codename, _ in model._meta.permissions}
        needed |= {each for url in page.urls for each in getattr(url.callback, "permissions", ())}
    assert set(re.findall(r"`([a-z]+_[a-z_]+)`", section)) == needed


def test_staff_with_no_permission_see_nothing(site, staff):
    client = staff([])
    assert {client.get(f"{ADMIN}/{page}").status_code for page in site[0]} == {403}
    assert "django_ratelimit_plans" not in client.get("/admin/").text


def test_every_button_needs_a_post_a_token_and_its_permission_and_is_in_the_history(site, staff):
    for button, data, needs in site[1]:
        url, before, allowed = f"{ADMIN}/{button}", LogEntry.objects.count(), [*VIEWING, *needs.split()]
        staff(VIEWING).post(url, data)
        staff(allowed).get(url, data)
        assert staff(allowed, enforce_csrf_checks=True).post(url, data).status_code == 403
        assert LogEntry.objects.count() == before, button
        client = staff(allowed)
        if not (response := client.post(url, data)).streaming and is_asking(response):
            confirm(client, response)
        assert LogEntry.objects.count() > before, button


@pytest.mark.slow
def test_every_button_of_a_customers_page_keeps_its_reason(site, admin_client):
    for button, data, _ in site[1]:
        if button.startswith(("customer/user", "ban/", "lockout/")):
            admin_client.post(f"{ADMIN}/{button}", {**data, "reason": f"For {button}"})
            assert LogEntry.objects.latest("pk").change_message.endswith(f"Reason: For {button}")


def test_every_page_opens_while_redis_is_down_and_says_so(own_redis, site, admin_client):
    assert "Limits are being counted." in admin_client.get(f"{ADMIN}/overview/").text
    own_redis.kill()
    assert "Redis, which holds the counters, is down." in admin_client.get(f"{ADMIN}/overview/").text
    for page in site[0]:
        assert "The counters cannot be reached" in admin_client.get(f"{ADMIN}/{page}").text, page
    assert {admin_client.post(f"{ADMIN}/{button}", data).status_code for button, data, _ in site[1]} == {
        200,
        302,
    }


def test_query_counts_do_not_grow_with_the_rows(redis, site, admin_client, django_user_model):
    """On Redis, because the memory store has every page reload the rules."""

    def counts():
        found = {}
        for page in site[0] * 2:  # the second time, caches are warm
            with CaptureQueriesContext(connection) as queries:
                admin_client.get(f"{ADMIN}/{page}")
            found[page] = len(queries)
        return found

    before = counts()
    for number in range(5):
        add_customer(django_user_model.objects.create_user(f"more{number}"))
    assert counts() == before
