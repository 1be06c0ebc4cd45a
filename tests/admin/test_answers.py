"""Support is told what happened to a customer, and whether it still holds."""

import csv

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from django_ratelimit_plans import Subject, block, charge, grant, set_override, set_plan, usage
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import AccessRule, BanRule, CreditGrant, LoginRule, UsageAccount
from tests.shortcuts import ADMIN, attempt, edit, endpoint, fail, limit, logged_in, passed, plan, with_token

from .helpers import Forms, confirm, customer_url, is_asking, press, submit, words

pytestmark = pytest.mark.usefixtures("db", "clock")
CHAT = "/api/reserving/?amount=300"


@pytest.fixture
def me(sam):
    return f"user:{sam.pk}"


@pytest.fixture
def shown(admin_client, me):
    return lambda query="": words(admin_client.get(customer_url(me) + query))


@pytest.fixture
def explained(admin_client):
    return lambda **query: words(admin_client.get(f"{ADMIN}/explain/", {"subject": "sam", **query}))


@pytest.fixture
def out_of_tokens(sam):
    limit("2000/month", "tokens", counts="charges")
    limit("5/month", "images", counts="charges")
    charge(sam, "tokens", 1827)
    return logged_in(sam)


def test_a_reservation_that_does_not_fit(store, out_of_tokens, shown, explained, admin_client, sam, me):
    assert "Their calls are passing." in shown()
    assert "how much the call asks of “tokens”" in explained(path=CHAT)
    assert out_of_tokens.get(CHAT).status_code == 429
    assert (
        "by the limit “tokens”, for GET /api/reserving/. The call asked for 300, with 173 left. Refused now"
        in shown()
    )
    assert "429 from “tokens”, if the call asks for 300" in explained(path=CHAT)
    assert "would still be refused" in press(admin_client, me, "raise", name="tokens", amount=2100)
    set_override(sam, "tokens", "2100/month")
    assert "if a call asks for 300" in shown()
    assert "One of up to 273 would fit." in shown()
    set_override(sam, "tokens", "2127/month")
    assert "The same call would pass" in shown()
    assert out_of_tokens.get(CHAT).status_code == 200


def test_a_limit_that_they_have_not_met_is_no_noise_and_one_that_they_have_is_named(
    admin_client, sam, me, clock
):
    limit("1/m", "by-address", per="ip")
    limit("1/h", "by-form", endpoint("other", "/free/"), per="get:form")

    def status():
        return admin_client.get(customer_url(me)).context["status"].sentence

    assert status() == "Their calls are passing."
    passed(with_token(sam), "/api/drf/", 2)
    assert "by “by-address”" in status()
    clock.advance(120)
    assert status().startswith("Not refused now. The same call")
    passed(logged_in(sam), "/free/?form=1", 2)
    assert "as it depends on who calls, and how. They were told to wait until" in status()


def test_a_requests_cost_is_that_of_today_on_every_limit(shown, sam):
    dear = endpoint("dear", "/api/plain/", cost=10)
    limit("15/h", "hourly", counts="cost")
    limit("18/d", "daily", counts="cost", algorithm="fixed_window")
    assert passed(logged_in(sam), "/api/plain/", 2) == 1
    set_override(sam, "daily", "100/d")
    assert "Refused now by “hourly”" in shown()
    edit(dear, cost=1)
    assert "The same call would pass" in shown()


def test_a_path_that_cannot_be_made_up_again_keeps_its_recorded_cost(shown, sam):
    endpoint("dear", "/api/items/7/*", cost=10)
    limit("15/h", counts="cost")
    assert passed(logged_in(sam), "/api/items/7/", 2) == 1
    assert "if a call asks for 10" in shown()


def test_a_members_refusal_is_not_the_whole_organisations(admin_client, configure, sam):
    configure(SUBJECT="tests.project.hooks.organisation")
    limit("1/h")
    edit(sam, last_name="acme")
    kim = User.objects.create_user("kim", last_name="acme")
    block(sam)
    assert passed(logged_in(sam), "/api/plain/", 1) == 0
    page = words(admin_client.get(customer_url("org:acme")))
    assert "It came from sam. This page cannot tell" in page
    AccessRule.objects.all().delete()
    passed(logged_in(sam), "/api/plain/", 2)
    assert "It came from sam. Refused now" in words(admin_client.get(customer_url(f"user:{kim.pk}")))


def test_a_block_on_one_ipv6_address(shown, admin_client):
    AccessRule.objects.create(action="block", network="2001:db8::1")
    assert "a block on 2001:db8::1/128" in shown("?address=2001:db8::1")
    assert "No lock, ban or block" in shown("?address=2001:db8::2")
    assert "Unblocked." in press(admin_client, "ip:2001:db8::/64", "unblock")


def test_somebody_elses_failed_login_does_not_stand_for_their_address(shown):
    block("192.0.2.0/24")
    attempt(ip="203.0.113.9")
    assert "Checked for 203.0.113.9, where their last login failed. If they use another" in shown()


def ban(address="192.0.2.1", **fields):
    rule = BanRule.objects.create(name="scanners", on="404", rate="1/m", **fields)
    Client().get("/nowhere/", REMOTE_ADDR=address)
    return rule


def lock_the_address():
    for number in range(20):
        attempt(name=f"other{number}")


CAUSES = {
    "“scanners” has banned 192.0.2.1": ban,
    "a block on 192.0.2.0/24": lambda: block("192.0.2.0/24"),
    "Logins from 192.0.2.1 are refused now by a lock": lock_the_address,
}


@pytest.mark.parametrize("cause", CAUSES)
def test_what_stops_an_address_is_named_or_said_to_be_unchecked(shown, admin_client, cause):
    assert "No lock, ban or block stops their login now." in shown()
    CAUSES[cause]()
    assert attempt("right").status_code in (403, 429)
    assert "Their account is not locked. Some addresses are locked, banned or blocked." in shown()
    assert cause in shown("?address=192.0.2.1")
    assert cause in words(admin_client.get(f"{ADMIN}/explain/login/?subject=sam&address=192.0.2.1"))
    assert "No lock, ban or block stops a login from 203.0.113.9" in shown("?address=203.0.113.9")


def test_a_failed_login_gives_the_address(shown):
    fail(1)
    ban()
    writer.stop()
    assert (
        shown().index("from 192.0.2.1.")
        < shown().index("has banned 192.0.2.1")
        < shown().index("Are their calls")
    )


def test_an_inactive_account_and_a_block_on_the_user(shown, sam):
    edit(sam, is_active=False)
    assert attempt("right").status_code != 200
    assert "A login failed on" in shown()
    assert "Their account is inactive" in shown()
    block(sam)
    assert "Logging in will not help. Refused now by a block on sam" in shown()


def test_a_captcha_is_not_called_a_lock(shown):
    LoginRule.objects.create(per="username", rate="2/h", action="challenge")
    fail(2)
    assert "Logins from any new device need a CAPTCHA" in shown()
    assert "by a lock" not in shown()


def test_a_known_address_skips_the_lock_on_the_name(shown):
    assert attempt("right").status_code == 200
    for number in range(50):
        attempt(ip=f"203.0.113.{number}")
    assert "Logins from any new device are refused" in shown("?address=198.51.100.1")
    assert "No lock, ban or block stops a login from 192.0.2.1" in shown("?address=192.0.2.1")
    assert [attempt("right", ip=ip).status_code for ip in ("198.51.100.1", "192.0.2.1")] == [429, 200]


def test_a_lock_on_a_known_browser(shown, admin_client):
    attempt("right", client=(browser := Client()))
    assert fail(6, client=browser)[-1] == 429
    cause = "Logins from the browser that they used at 192.0.2.1 are refused now"
    assert cause in shown("?address=203.0.113.9")
    assert words(admin_client.get(f"{ADMIN}/explain/login/?subject=sam&address=192.0.2.1")).count(cause) == 2


def test_a_banned_address_reaches_the_admins_login_form():
    ban()
    visitor = Client(REMOTE_ADDR="192.0.2.1")
    for page in ("/admin/", f"{ADMIN}/overview/", f"{ADMIN}/plan/"):
        assert 'name="password"' in visitor.get(page, follow=True).text
    assert visitor.get("/free/").status_code == 403


def test_the_default_ends_a_trial(tiers, admin_client, sam, me, clock):
    press(admin_client, me, "plan", plan=plan("pro").pk, days=3)
    assert "Ended the trial of Pro" in press(admin_client, me, "plan", plan="")
    assert usage(sam)[0].limit == 3


def test_the_grant_form_starts_on_the_quota_that_ran_out_and_asks_about_a_huge_amount(
    out_of_tokens, admin_client, me
):
    out_of_tokens.get(CHAT)
    url = customer_url(me, "grant")
    form = Forms(admin_client.get(customer_url(me))).by_action[url]
    assert form["name"] == "tokens"
    assert not is_asking(admin_client.post(url, form | {"amount": 5000}))
    asking = admin_client.post(url, form | {"amount": 999_999_999_999})
    assert (is_asking(asking), CreditGrant.objects.count()) == (True, 1)
    confirm(admin_client, asking)
    assert CreditGrant.objects.count() == 2


def test_an_export_from_a_members_page_is_this_period_of_the_organisation(admin_client, configure, sam, me):
    configure(SUBJECT="tests.project.hooks.organisation")
    edit(sam, last_name="acme")
    limit("9/month")
    passed(with_token(sam), "/api/drf/", 2)
    export = submit(admin_client, f"customer/export/?subject={me}", by="day")
    (row,) = csv.DictReader(export.getvalue().decode("utf-8-sig").splitlines())
    assert (row["subject"], row["customer"], row["used"]) == ("org:acme", "acme", "2")
    empty = submit(
        admin_client, f"customer/export/?subject={me}", by="day", start="2020-01-01", end="2020-01-31"
    )
    assert "There is nothing in these dates" in words(empty)


def test_customers_are_sorted_by_the_share_that_is_shown(admin_client):
    limit("100/month", "tokens", mode="soft", counts="charges")
    grant("org:121", "tokens", 100)
    for used in (100, 121, 150, 89, 91):
        charge(Subject(f"org:{used}"), "tokens", used)
    writer.stop()
    UsageAccount.objects.filter(subject="org:89").update(share=2)  # as before an upgrade
    rows = admin_client.get(f"{ADMIN}/customer/?order=quota").context["rows"]
    assert [row.percent for row, *_ in rows] == [150, 100, 91, 89, 60]


@pytest.mark.parametrize(
    ("page", "text", "found"),
    [
        ("customer", "Initech", "org:initech"),
        ("customer", "Sam <sam@example.com>", "sam@example.com"),
        ("customer", "203.0.113", "ip:203.0.113.7"),
        ("customer", "203.0.112.0/23", "ip:203.0.113.7"),
        ("ban", "scanners", "203.0.113.7"),
        ("ban", "203.0.113.*", "203.0.113.7"),
        ("violation", "scanners", "203.0.113.7"),
        ("violation", "203.0.113.0/24", "203.0.113.7"),
        ("accessrule", "198.51.0.0/16", "198.51.100.0/24"),
    ],
)
def test_a_search_finds(admin_client, sam, page, text, found):
    set_plan("org:initech", plan("pro"))
    block("198.51.100.0/24")
    ban("203.0.113.7")
    searched = [
        words(admin_client.get(f"{ADMIN}/{page}/", {"q": each}, follow=True)) for each in (text, "203.0.11")
    ]
    assert [found in each for each in searched] == [True, False]


def test_an_address_that_is_blocked_as_a_network_can_be_unblocked(admin_client):
    AccessRule.objects.create(action="block", network="192.0.2.1")
    assert customer_url("ip:192.0.2.1", "unblock") in admin_client.get(customer_url("ip:192.0.2.1")).text
    assert "Unblocked." in press(admin_client, "ip:192.0.2.1", "unblock")


def test_the_index_has_the_starting_pages_and_every_other_is_one_link_away(admin_client):
    def index(client):
        return [page["admin_url"] for page in client.get(f"{ADMIN}/").context["app_list"][0]["models"]]

    starts = index(admin_client)
    assert len(starts) == 7
    linked = {url for start in starts for _, url, _ in admin_client.get(start).context["section"]}
    assert len(linked) == 15
    staff = User.objects.create_user("staff", is_staff=True)
    staff.user_permissions.set(Permission.objects.filter(codename="view_lockout"))
    assert index(logged_in(staff)) == [f"{ADMIN}/lockout/"]
