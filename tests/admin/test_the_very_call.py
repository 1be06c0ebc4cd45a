"""A page answers for the very call or login in question, and not for another of the customer's."""

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from django_ratelimit_plans import block, charge
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import BanRule, FailedLogin, LoginRule, Violation
from tests.shortcuts import ADMIN, attempt, edit, endpoint, fail, limit, logged_in, passed, with_token

from .helpers import Forms, customer_url, words

pytestmark = pytest.mark.usefixtures("db", "clock")
VIOLATIONS = f"{ADMIN}/violation/"


@pytest.fixture
def me(sam):
    return f"user:{sam.pk}"


@pytest.fixture
def page(admin_client, me):
    return lambda subject_id=me: admin_client.get(customer_url(subject_id))


@pytest.fixture
def explained(admin_client):
    def answer(path, subject="sam", **query):
        query |= {"path": path, "subject": subject}
        return admin_client.get(f"{ADMIN}/explain/", query).context["found"].answer

    return answer


def red_limits(response):
    return [row["rule"].name for row in response.context["limits"] if row["is_refusing"]]


def test_the_limit_and_the_wait_are_those_of_the_call_that_was_refused(page, sam, clock):
    limit("1/m", algorithm="sliding_log")
    limit("100/day", "tokens", endpoint("chat", "/free/"), counts="charges")
    charge(sam, "tokens", 100)
    assert passed(logged_in(sam), "/api/plain/", 2) == 1
    status = page().context["status"]
    assert status.sentence == "Refused now by “requests” (1 a minute): the next call passes in 1 minute."
    assert red_limits(page()) == ["requests"]
    clock.advance(61)
    status = page().context["status"]
    assert not status.is_refused
    assert "“tokens” has no room for calls to “chat”" in status.sentence


def test_a_neighbours_use_of_another_endpoint_refuses_nobody(page, sam, clock):
    limit("1/m")
    limit("1/h", "signups", endpoint("signup", "/free/"), per="ip")
    assert passed(logged_in(sam), "/api/plain/", 2) == passed(Client(), "/free/", 2) == 1
    clock.advance(120)
    assert page().context["status"].sentence == "Not refused now. The same call would pass."
    assert red_limits(page()) == []


def test_neighbours_whom_one_limit_refuses_in_one_minute_each_have_their_refusal(page, sam):
    limit("1/h", per="ip")
    assert passed(logged_in(User.objects.create_user("kim")), "/api/plain/", 2) == 1
    assert passed(logged_in(sam), "/api/plain/", 1) == 0
    assert page().context["status"].is_refused


def test_a_healthy_customer_reads_as_one(page, sam):
    limit("50000/month", "tokens", counts="charges")
    charge(sam, "tokens", 400)
    assert page().context["status"].sentence == "Their calls are passing."
    limit("0/m", "exports", endpoint("export", "/free/"))
    assert not page().context["status"].is_refused
    assert passed(logged_in(sam), "/free/", 1) == 0
    assert page().context["status"].is_refused


def test_a_limit_in_the_sites_code_is_asked_too(page, sam, clock):
    assert passed(logged_in(sam), "/in-code/", 3) == 2
    assert page().context["status"].is_refused
    clock.advance(120)
    assert page().context["status"].sentence == "Not refused now. The same call would pass."


@pytest.mark.parametrize("fate", ["inactive", "deleted"])
def test_a_closed_account_is_said_to_be_one(page, explained, admin_client, sam, me, fate):
    limit("1/m")
    passed(with_token(sam), "/api/drf/", 2)
    writer.stop()
    sam.delete() if fate == "deleted" else edit(sam, is_active=False)
    assert fate in page().context["status"].sentence
    assert red_limits(page()) == []
    assert fate in explained("/api/drf/", me)
    assert fate in admin_client.get(f"{ADMIN}/explain/login/", {"subject": me}).context["login"].sentence


def test_an_address_shows_the_latest_refusal_of_those_who_sign_in_there(page, sam):
    limit("1/m", of="free")
    passed(logged_in(sam), "/api/plain/", 2)
    shown = page("ip:127.0.0.1").context
    assert shown["events"].refusal.sentence.endswith("for GET /api/plain/. It came from sam.")
    assert not shown["status"].is_refused
    assert "their own page" in shown["status"].sentence


def test_explain_follows_the_redirect_that_adds_a_slash(explained, sam):
    limit("1/m")
    client = with_token(sam)
    assert explained("/api/drf") == "The site redirects that to /api/drf/. There: Allowed."
    client.get("/api/drf/")
    response = client.get("/api/drf", follow=True)
    assert response.redirect_chain == [("/api/drf/", 301)]
    assert explained("/api/drf").endswith(f"There: 429 from “requests”: {response.json()['message']}")


def test_explain_gives_a_mistyped_path_its_404(explained, sam):
    limit("1/m")
    assert explained("/api/drff/") == "404. The site has no such page."
    assert passed(with_token(sam), "/api/drf/", 1) == 1
    by_token, _, by_session = explained("/api/drff/").partition("Signed in with a browser: ")
    assert (with_token(sam).get("/api/drff/").status_code, "404." in by_token) == (404, True)
    assert (logged_in(sam).get("/api/drff/").status_code, by_session[:3]) == (429, "429")


def test_a_lock_on_an_address_is_lifted_from_a_customers_page(admin_client, me):
    for number in range(20):
        attempt(name=f"other{number}")
    assert attempt("right").status_code == 429
    url = f"{ADMIN}/lockout/unlock/"
    form = Forms(admin_client.get(customer_url(me), {"address": "192.0.2.1"})).by_action[url]
    assert admin_client.post(url, form).url == customer_url(me)
    assert attempt("right").status_code == 200


@pytest.fixture
def usernames_only(settings):
    settings.ACCOUNT_LOGIN_METHODS = {"username"}


@pytest.mark.usefixtures("usernames_only")
@pytest.mark.parametrize("count", [1, 6])
def test_an_email_address_in_place_of_the_username_is_the_reason(page, count):
    fail(count, name="Sam@example.com", password="right")
    shown = page().context
    assert "with their email address" in shown["events"].login.sentence
    assert "wants their username, “sam”" in shown["login"].sentence
    assert not shown["login"].causes
    assert attempt("right").status_code == 200
    fail(1)
    assert "email" not in page().context["login"].sentence


def test_an_email_address_is_no_reason_on_a_site_that_takes_it(page):
    fail(5, name="sam@example.com")
    assert "by a lock" in page().context["login"].sentence


@pytest.mark.usefixtures("usernames_only")
def test_an_email_address_of_nobody_is_not_stored(me):
    for name in ("hunter2@secret", "sam@example.com"):
        fail(1, name=name)
    writer.stop()
    assert list(FailedLogin.objects.values_list("subject", flat=True)) == [me]


def test_refused_logins_are_listed_under_their_own_addresses(sam):
    edit(LoginRule.objects.get(per="username"), rate="2/h")
    fail(2, ip="192.0.2.1")
    assert fail(2, ip="192.0.2.2") + fail(1, ip="192.0.2.3") == [429] * 3
    counts = dict(Violation.objects.values_list("address", "count"))
    assert counts == {"192.0.2.1": 0, "192.0.2.2": 2, "192.0.2.3": 1}


def test_violations_are_found_by_the_words_that_the_list_shows(admin_client, sam):
    fail(6)
    LoginRule.objects.create(per="ip", rate="1/h", action="challenge")
    fail(2, name="kim", ip="192.0.2.2")
    block("192.0.2.3")
    attempt(ip="192.0.2.3")
    for text, name in [
        ("Login lock", "login:username+ip"),
        ("Login lock, per username and address", "login:username+ip"),
        ("captcha", "challenge:ip"),
        ("Blocked", "(blocked)"),
    ]:
        rows = admin_client.get(VIOLATIONS, {"q": text}).context["cl"].result_list
        assert [row.limit_name for row in rows] == [name]


@pytest.fixture
def violation(client):
    limit("0/m")
    client.get("/api/plain/")
    return Violation.objects.get()


@pytest.mark.parametrize("action", ["", "export"])
def test_a_note_is_saved_whatever_the_action(admin_client, violation, action):
    sent = {"action": action, "index": 0, "_selected_action": violation.pk, "note": "Rang them."}
    admin_client.post(VIOLATIONS, sent)
    assert Violation.objects.values_list("note", "state").get() == ("Rang them.", "new")


def test_a_note_with_no_row_chosen_stays_in_its_box(admin_client, violation):
    sent = {"action": "mark_reviewed", "index": 0, "note": "Rang them."}
    assert 'value="Rang them."' in admin_client.post(VIOLATIONS, sent, follow=True).text
    assert "Rang them." not in admin_client.get(VIOLATIONS).text


def test_whoever_may_only_export_writes_no_note(violation):
    staff = User.objects.create_user("staff", is_staff=True)
    staff.user_permissions.set(Permission.objects.filter(codename__in=["view_violation", "export_violation"]))
    client = logged_in(staff)
    assert 'name="note"' not in client.get(VIOLATIONS).text
    for action in ("", "export"):
        client.post(VIOLATIONS, {"action": action, "index": 0, "_selected_action": violation.pk, "note": "x"})
    assert "Export as CSV" in words(client.get(VIOLATIONS))
    assert Violation.objects.get().note == ""


@pytest.mark.parametrize("url", ["/logout/", "/accounts/logout/"])
@pytest.mark.parametrize("barred", ["user", "network", "ban"])
def test_whoever_is_blocked_or_banned_can_log_out(sam, url, barred):
    client = logged_in(sam)
    if barred == "ban":
        BanRule.objects.create(name="scanners", on="404", rate="1/m")
        client.get("/nowhere/")
    else:
        block(sam if barred == "user" else "127.0.0.0/24")
    assert client.get("/free/").status_code == 403
    assert client.post(url, headers={"Authorization": "Token guess"}).status_code == 403
    assert client.post(url).status_code == 302
    assert "_auth_user_id" not in client.session


def test_a_blocked_user_can_end_a_session_of_allauths_api(sam):
    client, url = logged_in(sam), "/_allauth/browser/v1/auth/session"
    block(sam)
    assert client.get(url).status_code == 403
    client.delete(url)
    assert "_auth_user_id" not in client.session
