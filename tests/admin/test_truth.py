"""What the admin says of a customer is what their next request gets."""

import csv
import re
from datetime import timedelta
from io import StringIO

import pytest
from django.apps import apps
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from django.utils.html import strip_tags
from rest_framework_api_key.models import APIKey

from django_ratelimit_plans import Subject, block, reset, set_override, set_plan, usage
from django_ratelimit_plans.contrib.api_key import verified_key
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.insights.customers import lookup
from django_ratelimit_plans.login.locks import current_locks
from django_ratelimit_plans.models import Assignment, KnownSubject, Override, Violation
from tests.shortcuts import ADMIN, edit, endpoint, fail, limit, logged_in, passed, plan, with_token

from .helpers import Forms, customer_url, press, submit, words

pytestmark = pytest.mark.usefixtures("db", "clock")
API = "/api/drf/"


def in_acme(request):
    """Only a real request says which organisation, so this cannot be asked about a user alone."""
    is_member = "X-Org" in request.headers or verified_key(request)
    return Subject("org:1", request.headers.get("X-Org", "pro"), "Acme Ltd") if is_member else None


@pytest.fixture
def acme(tiers, configure, sam):
    """A client of sam's that spends the organisation's allowance."""
    configure(SUBJECT=in_acme)
    client = with_token(sam)
    client.defaults["HTTP_X_ORG"] = "pro"
    return client


@pytest.fixture
def me(sam):
    return f"user:{sam.pk}"


def answer(admin_client, subject_id):
    return admin_client.get(customer_url(subject_id)).context["status"].sentence


def listed(admin_client, query=""):
    return [row.subject.label for row, *_ in admin_client.get(f"{ADMIN}/customer/?{query}").context["rows"]]


def test_an_organisation_is_found_by_name_on_its_plan_from_its_first_request(acme, admin_client):
    acme.get(API)
    page = admin_client.get(f"{ADMIN}/customer/?q=acme", follow=True)
    assert (page.context["title"], page.context["plan"].slug) == ("Acme Ltd", "pro")
    assert "as of" in words(page)
    assert usage("org:1")[0].limit == 5
    acme.get(API, HTTP_X_ORG="free")
    assert usage("org:1")[0].limit == 3


def test_nothing_is_written_while_nothing_changes_nor_for_an_address(acme, client, clock):
    acme.get(API)
    seen = list(KnownSubject.objects.values())
    clock.advance(61)
    acme.get(API)
    client.get(API)
    writer.stop()
    assert list(KnownSubject.objects.values()) == seen


def test_where_nothing_is_known_it_says_so_and_offers_no_raise(acme, admin_client):
    page = admin_client.get(customer_url("org:2"))
    assert page.context["status"].sentence.startswith("Unknown")
    assert "Raise for" not in page.text
    press(admin_client, "org:2", "raise", name="requests", amount=4)
    assert not Override.objects.exists()


def test_users_and_keys_are_listed_by_usage_and_named_in_violations(acme, admin_client, me):
    limit("100/month", "monthly")
    row, key = APIKey.objects.create_key(name="Backend")
    assert passed(acme, API, 2) + passed(Client(), API, 4, headers={"Authorization": f"Api-Key {key}"}) == 5
    acme.get(API)
    writer.stop()
    shown = admin_client.get(customer_url("org:1", "usage")).context
    assert {strip_tags(link) for link in shown["members"]} == {"Backend", "sam"}
    (table,) = shown["breakdowns"]
    assert [(strip_tags(link), used) for link, used in table["rows"]] == [("Backend", 3), ("sam", 2)]
    assert set(Violation.objects.values_list("member", flat=True)) == {me, f"key:{row.prefix}"}
    for member in (me, f"key:{row.prefix}"):
        page = admin_client.get(customer_url(member))
        assert "Refused now by “requests” (5 a minute)" in words(page)
        assert len(admin_client.get(customer_url(member, "history")).context["violations"]) == 1


def test_a_member_is_told_of_their_share_and_of_a_block_on_the_organisation(acme, admin_client, me):
    limit("1/m", "share", per="user")
    acme.get(API)
    assert "by “share”" in answer(admin_client, me)
    block("org:1")
    assert answer(admin_client, me) == "Refused now by a block on Acme Ltd, until it is removed."


def test_a_grant_that_would_do_nothing_for_a_member_is_refused(acme, admin_client, me):
    limit("1/m", "share", per="user")
    acme.get(API)
    assert "Acme Ltd (org:1)" in words(
        submit(admin_client, "assignment/add/", subject="sam", plan=plan("pro").pk)
    )
    assert "Acme Ltd (org:1)" in words(
        submit(admin_client, "override/add/", subject="sam", name="requests", rate="9/m")
    )
    assert "successfully" in words(
        submit(admin_client, "override/add/", subject="sam", name="share", rate="9/m")
    )


@pytest.mark.parametrize(("algorithm", "pause"), [("token_bucket", 0), ("sliding_window", 61), ("quota", 0)])
def test_the_wait_is_the_apis(admin_client, sam, me, clock, algorithm, pause):
    limit("12/month" if algorithm == "quota" else "12/m", algorithm=algorithm)
    client = with_token(sam)
    assert answer(admin_client, me) == "Their calls are passing."
    passed(client, API, 12)
    clock.advance(pause)
    passed(client, API, 12)
    said = re.search(r"(in \d+ \w+|on \w+\.? \d+, \d+)", client.get(API).json()["message"])[0]
    assert f"the next call passes {said}" in answer(admin_client, me)


def test_only_what_refuses_is_red(admin_client, sam, me):
    limit("1/m", mode="shadow")
    limit("9/m")
    passed(with_token(sam), API, 2)
    assert "rl-full" not in admin_client.get(customer_url(me)).text
    passed(with_token(sam), API, 9)
    assert admin_client.get(customer_url(me)).text.count("rl-full") == 1


def test_a_raise_never_leaves_anyone_below_their_plan(tiers, admin_client, sam, me):
    press(admin_client, me, "raise", name="requests", amount=4)
    assert usage(sam)[0].limit == 4
    set_plan(sam, "pro")
    assert usage(sam)[0].limit == 5


def test_nor_below_a_plan_with_another_window(admin_client, sam, me):
    limit("2/m", of="free")
    limit("50/h", of="pro")
    press(admin_client, me, "raise", name="requests", amount=4)
    set_plan(sam, "pro")
    assert passed(with_token(sam), API, 9) == 9


def test_a_member_who_also_calls_alone_is_shown_as_both(acme, admin_client, sam, me):
    passed(with_token(sam), API, 3)
    acme.get(API)
    page = admin_client.get(customer_url(me)).context
    assert (page["status"].is_refused, page["own_status"].is_refused) == (False, True)
    assert "Changed the plan" in press(admin_client, me, "plan", plan=plan("pro").pk)


def test_a_dearer_request_may_be_refused_where_a_cheap_one_is_not(admin_client, sam, me):
    limit("20/m", "points", counts="cost")
    endpoint("dear", "/api/plain/", cost=15)
    passed(with_token(sam), API, 6)
    assert answer(admin_client, me) == "Their calls are passing."
    assert passed(logged_in(sam), "/api/plain/", 1) == 0
    assert "if a call asks for 15" in answer(admin_client, me)
    assert "One of up to 14 would fit." in answer(admin_client, me)


def test_a_raise_to_less_than_is_used_says_so_first(tiers, admin_client, sam, me):
    set_plan(sam, "pro")
    passed(with_token(sam), API, 5)
    set_plan(sam, None)
    assert "They have used 5 already" in press(admin_client, me, "raise", name="requests", amount=4)
    assert not Override.objects.exists()


def test_a_raise_is_made_once_keeps_its_author_and_is_taken_back_in_one_step(tiers, admin_client, sam, me):
    for _ in range(2):
        press(admin_client, me, "raise", name="requests", amount=7)
    assert LogEntry.objects.count() == 1
    row = Override.objects.get()
    submit(logged_in(User.objects.create_superuser("other")), f"override/{row.pk}/change/", rate="8/m")
    assert Override.objects.values_list("rate", "author").get() == ("8/m", "admin")
    press(admin_client, me, "take-back", override=row.pk)
    text = words(admin_client.get(customer_url(me, "history")))
    assert [word in text for word in ("Set “requests”", "Changed the custom limit", "Took back")] == [
        True
    ] * 3
    assert usage(sam)[0].limit == 3


def test_the_plan_form_as_prefilled_leaves_a_trial_alone(tiers, admin_client, sam, me, clock):
    set_plan(sam, "pro", expires_at=clock.now() + timedelta(days=3))
    page = admin_client.get(customer_url(me))
    assert "then Free" in words(page)
    assert "nothing was changed" in press(
        admin_client, me, "plan", **Forms(page).by_action[customer_url(me, "plan")]
    )
    assert Assignment.objects.get().expires_at
    press(admin_client, me, "end-trial")
    assert usage(sam)[0].limit == 3


def test_an_id_as_people_type_it(sam, me, acme):
    acme.get(API)
    for text in (me.title(), f" USER: {sam.pk}", "mailto:sam@example.com"):
        assert lookup.find_one(text).id == me
    assert lookup.find_one("Org:1").id == lookup.find_one("Acme Ltd").id == "org:1"


@pytest.mark.parametrize("text", ["user:9999", "mailto:a@b.example", "ip:127.0.0.999"])
def test_there_is_no_such_customer(tiers, admin_client, text):
    assert "There is no such customer." in admin_client.get(f"{ADMIN}/customer/", {"q": text}).text
    assert "Nobody is called" in words(
        submit(admin_client, "assignment/add/", subject=text, plan=plan("pro").pk)
    )


def test_unblock_names_the_rule_that_still_holds(admin_client):
    block("192.0.2.0/24")
    press(admin_client, "ip:192.0.2.1", "block")
    assert "the block on 192.0.2.0/24 still holds" in press(admin_client, "ip:192.0.2.1", "unblock")
    assert admin_client.get(f"{ADMIN}/accessrule/?q=192.0.2.1").context["cl"].result_count == 1


def test_what_has_expired_is_marked_and_in_nobodys_way(tiers, admin_client, sam, clock):
    soon = clock.now() + timedelta(hours=1)
    set_plan(sam, "pro", expires_at=soon)
    set_override(sam, "requests", "9/m", expires_at=soon)
    block("192.0.2.1", expires_at=soon)
    clock.advance(3600)
    for page in ("assignment", "override", "accessrule"):
        assert "(expired)" in words(admin_client.get(f"{ADMIN}/{page}/"))
    for page, given in [
        ("assignment", {"plan": plan("pro").pk}),
        ("override", {"name": "requests", "rate": "9/m"}),
    ]:
        for day, result in [("2001-01-01", "in the past"), ("2099-01-01", "successfully")]:
            when = {"expires_at_0": day, "expires_at_1": "12:00"}
            assert result in words(submit(admin_client, f"{page}/add/", subject="sam", **given, **when))


@pytest.fixture
def thirty(db):
    """Customers c00 to c29, of whom each has sent as many requests as its number, against a quota of 25."""
    limit("25/month", of="free")
    limit("50/month", of="pro")
    limit("1/month", "watched", mode="shadow")
    User.objects.bulk_create(User(username=f"c{number:02}") for number in range(30))
    users = list(User.objects.filter(username__startswith="c").order_by("username"))
    set_plan(users[0], "pro")
    for number in (1, *range(18, 30)):
        passed(with_token(users[number]), API, number)
    writer.stop()
    return users


def test_the_list_sorts_and_filters(thirty, admin_client):
    assert listed(admin_client, "order=name")[:3] == ["c00", "c01", "c18"]
    assert listed(admin_client, "order=-plan")[0] == "c00"
    assert listed(admin_client, "plan=pro") == ["c00"]
    assert listed(admin_client, "order=refusals")[:4] == ["c29", "c28", "c27", "c26"]
    assert listed(admin_client, "order=quota")[5:8] == ["c24", "c23", "c22"]
    assert listed(admin_client, "order=name&percent=90") == [f"c{number}" for number in range(23, 30)]
    assert listed(admin_client, "order=name&refused=on&plan=free") == ["c26", "c27", "c28", "c29"]
    assert (
        len(listed(admin_client, "q=c") + listed(admin_client, "q=c&page=2")) == 31
    )  # with admin@example.com


def test_the_overview_ranks_by_refusals_and_by_the_share_used_now(thirty, admin_client):
    page = admin_client.get(f"{ADMIN}/overview/")
    assert [row["value"] for row in page.context["limits"]] == ["requests", "watched"]
    assert [row.percent for _, row in page.context["near_quota"]] == [100] * 5 + [96, 92, 88, 84, 80]
    reset(thirty[29])
    set_plan(thirty[28], "pro")
    assert len(admin_client.get(f"{ADMIN}/overview/").context["near_quota"]) == 8


def test_a_search_says_when_it_leaves_some_out(thirty, admin_client, monkeypatch):
    assert admin_client.get(f"{ADMIN}/violation/?q=c2&shadow__exact=1").context["cl"].result_count == 10
    monkeypatch.setattr(lookup, "MAX_RESULTS", 3)
    assert "There are more." in admin_client.get(f"{ADMIN}/customer/?q=c2").text
    assert "Narrow the search." in admin_client.get(f"{ADMIN}/violation/?q=c2").text


def test_explain_takes_an_address_or_says_what_it_cannot_know(admin_client, sam):
    limit("1/m", "by-address", per="ip")
    block("198.51.100.0/24")
    with_token(sam).get(API)

    def explained(address):
        query = {"path": API, "subject": "sam", "address": address}
        return admin_client.get(f"{ADMIN}/explain/", query).context["found"].answer

    assert "“by-address”, which counts for each address; a block or a ban on their address" in explained("")
    assert [explained(each)[:3] for each in ("127.0.0.1", "198.51.100.1", "192.0.2.1")] == [
        "429",
        "403",
        "All",
    ]


def test_a_note_is_added_in_bulk_shown_and_searched(admin_client, client):
    limit("0/m")
    client.get(API)
    for note in ("Spoke to them.", "Refunded."):
        chosen = {"action": "mark_reviewed", "_selected_action": Violation.objects.get().pk, "note": note}
        admin_client.post(f"{ADMIN}/violation/", chosen)
    assert "Spoke to them. Refunded." in words(admin_client.get(f"{ADMIN}/violation/?q=refunded"))
    assert not admin_client.get(f"{ADMIN}/violation/?q=other").context["cl"].result_count


def test_the_exports_times_are_dates_to_a_spreadsheet(admin_client, client):
    limit("0/m")
    client.get(API)
    export = admin_client.post(
        f"{ADMIN}/violation/", {"action": "export", "_selected_action": Violation.objects.get().pk}
    )
    (row,) = csv.DictReader(export.getvalue().decode("utf-8-sig").splitlines())
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", row["last_seen"])
    assert row["time_zone"] == "UTC"


def test_a_deleted_users_name_is_nowhere(acme, admin_client, sam, me):
    edit(sam, username="samantha")
    limit("1/month", "monthly")
    passed(with_token(sam), API, 2)
    passed(acme, API, 2)
    fail(5, name="samantha")
    admin_client.post(f"{ADMIN}/lockout/unlock/", {"key": current_locks()[0][0].key})
    writer.stop()

    def tables_with_the_name():
        models = [*apps.get_app_config("django_ratelimit_plans").get_models(), LogEntry]
        return {model.__name__ for model in models if "samantha" in str(list(model.objects.values()))}

    assert {"KnownSubject", "Violation", "Tally", "QuotaNotice", "LogEntry"} <= tables_with_the_name()
    sam.delete()
    assert not tables_with_the_name()


def test_prune_forgets_a_customer_when_history_does(acme, clock):
    acme.get(API)
    set_plan("org:2", "pro")
    for days, left in [(399, 3), (2, 1)]:
        clock.advance(days * 86_400)
        call_command("ratelimit", "prune", stdout=StringIO())
        assert KnownSubject.objects.count() == left


def test_overview_is_first_in_the_menu(admin_client):
    (app,) = admin_client.get(f"{ADMIN}/").context["app_list"]
    assert [page["object_name"] for page in app["models"]][:2] == ["Overview", "Customer"]


@pytest.mark.parametrize(("rate", "wait"), [("1/h", "Retry in 1 hour."), ("1/10d", "Retry on ")])
def test_a_refused_browser_gets_the_wait_in_words_and_a_link(client, rate, wait):
    limit(rate, algorithm="fixed_window")
    client.get("/api/plain/")
    page = client.get("/api/plain/?a=1", headers={"Accept": "text/html"}).text
    assert wait in page
    assert 'href="/api/plain/?a=1"' in page
