import base64
import time
from io import StringIO
from unittest.mock import Mock

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth import BACKEND_SESSION_KEY, aauthenticate, authenticate
from django.contrib.auth.backends import BaseBackend
from django.contrib.auth.hashers import MD5PasswordHasher
from django.contrib.auth.models import User
from django.core import signing
from django.core.management import CommandError, call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.views.debug import ExceptionReporter

from django_ratelimit_plans import stores, unlock
from django_ratelimit_plans.login.devices import COOKIE
from django_ratelimit_plans.login.locks import current_locks
from django_ratelimit_plans.models import LoginRule, Violation
from django_ratelimit_plans.signals import login_locked
from tests.shortcuts import attempt, edit, fail

pytestmark = pytest.mark.usefixtures("store", "clock", "sam")
MODEL_BACKEND = "django.contrib.auth.backends.ModelBackend"


def form_post(path, field="username", **options):
    return lambda client, name, password: client.post(path, {field: name, "password": password}, **options)


def basic(client, name, password):
    credential = base64.b64encode(f"{name}:{password}".encode()).decode()
    return client.get("/api/private/", headers={"Authorization": f"Basic {credential}"})


DOORS = {
    "admin": form_post("/admin/login/"),
    "LoginView": form_post("/login/"),
    "basic": basic,
    "token": form_post("/token/"),
    "jwt": form_post("/jwt/", content_type="application/json"),
    "allauth": form_post("/accounts/login/", "login"),
    "headless": form_post("/_allauth/app/v1/auth/login", content_type="application/json"),
    "async": form_post("/password/async/"),
}


class ByLogin(BaseBackend):
    def authenticate(self, request, login, password):
        return User.objects.filter(username=login).first() if password == "right" else None


@pytest.mark.parametrize("door", DOORS)
def test_five_failures_lock_every_door_and_reveal_nothing(door, sam, clock):
    edit(sam, is_staff=True)
    knock, answers = DOORS[door], []
    for name in ("sam", "nobody"):
        assert 429 not in [knock(Client(), name, "wrong").status_code for _ in range(5)]
        answers += [knock(Client(), name, password) for password in ("right", "wrong")]
    assert len({(r.status_code, r["Retry-After"], r.content) for r in answers}) == 1
    assert (answers[0].status_code, answers[0]["Retry-After"], answers[0].json()["error"]) == (
        429,
        "60",
        "login_locked",
    )
    clock.advance(60)
    assert knock(Client(), "sam", "right").status_code == (
        302 if door in ("admin", "LoginView", "allauth") else 200
    )


def test_a_browser_gets_a_page():
    fail(5, ip="127.0.0.1")
    response = Client(headers={"Accept": "text/html"}).post(
        "/login/", {"username": "sam", "password": "right"}
    )
    assert response.status_code == 429
    assert "<p>Too many failed logins" in response.text


def test_allauth_by_email_counts_each_guess_once():
    answers = [DOORS["allauth"](Client(), "sam@example.com", "wrong").status_code for _ in range(6)]
    assert answers == [200] * 5 + [429]


def test_spellings_share_a_counter_at_unlock_too():
    assert [attempt(name=name).status_code for name in ["sam", "SAM", "sam ", "\uff53am", "Sam", "sam"]][
        -2:
    ] == [401, 429]
    assert unlock(" SAM") == 1
    assert attempt("right").status_code == 200


def test_locks_double_up_to_an_hour_and_attempts_do_not_extend_them(clock):
    waits = []
    for _ in range(8):
        while (response := attempt()).status_code != 429:
            pass
        waits.append(int(response["Retry-After"]))
        clock.advance(waits[-1] - 1)
        assert attempt("right")["Retry-After"] == "1"
        clock.advance(1)
    assert waits == [60, 120, 240, 480, 960, 1920, 3600, 3600]
    assert attempt("right").status_code == 200


def test_logging_in_to_ones_own_account_forgives_no_other_failures(django_user_model):
    django_user_model.objects.create_user("own", password="right")
    for round_number in range(5):
        fail(4, name=f"victim{round_number}")
        assert attempt("right", "own").status_code == 200
    assert attempt(name="another").status_code == 429
    assert [lock.per for lock, _ in current_locks()] == ["ip"]


@pytest.mark.skipif(connection.vendor == "mysql", reason="Its usernames cannot differ only in case.")
def test_an_account_spelled_like_another_cannot_forgive_guesses_at_it(django_user_model):
    django_user_model.objects.create_user("SAM", password="own")
    fail(4)
    assert attempt("own", "SAM").status_code == 200
    assert fail(2) == [401, 429]


def test_typos_between_successes_never_lock():
    assert {
        basic(Client(), "sam", password).status_code for password in ["wrong", "wrong", "right"] * 30
    } == {200, 401}


def test_fifty_addresses_stop_guessing_but_not_the_owner():
    laptop = Client()
    attempt("right", ip="198.51.100.1", client=laptop)
    assert [attempt(ip=f"203.0.113.{n}").status_code for n in range(52)] == [401] * 50 + [429] * 2
    assert attempt("right", ip="198.51.100.9").status_code == 429
    assert attempt("right", ip="198.51.100.9", client=laptop).status_code == 200
    assert attempt("right", ip="198.51.100.1").status_code == 200


def test_a_known_device_has_a_limit_of_its_own_and_is_known_for_one_name(django_user_model):
    django_user_model.objects.create_user("own", password="right")
    laptop, other = Client(), Client()
    assert attempt("right", client=laptop).cookies[COOKIE]["httponly"]
    attempt("right", "own", ip="192.0.2.2", client=other)
    assert [attempt(ip=f"203.0.113.{n}", client=laptop).status_code for n in range(6)] == [401] * 5 + [429]
    fail(5, ip="192.0.2.2")
    assert attempt("right", ip="192.0.2.2", client=other).status_code == 429


@pytest.mark.parametrize(("days", "status"), [(364, 200), (366, 429)])
def test_a_device_is_known_for_a_year_though_its_cookie_is_kept_longer(monkeypatch, days, status):
    laptop, then = Client(), int(time.time()) - days * 86_400
    with monkeypatch.context() as patch:  # Django signs by the real clock
        patch.setattr(signing.TimestampSigner, "timestamp", lambda signer: signing.b62_encode(then))
        attempt("right", client=laptop)
    for number in range(50):
        attempt(ip=f"203.0.113.{number}")
    assert attempt("right", ip="198.51.100.9", client=laptop).status_code == status


def rotate(settings, keeps_old_key=True):
    settings.SECRET_KEY_FALLBACKS = [settings.SECRET_KEY] if keeps_old_key else []
    settings.SECRET_KEY += "-rotated"


@pytest.mark.parametrize("known_by", ["cookie", "address"])
@pytest.mark.parametrize("name", ["sam", "sam@example.com"])
@pytest.mark.parametrize(("keeps_old_key", "is_known"), [(True, True), (False, False)])
def test_a_device_stays_known_when_the_secret_key_is_rotated(
    settings, known_by, name, keeps_old_key, is_known
):
    """Under a name that it has not used, the device is known only by the account."""
    LoginRule.objects.filter(per="username").update(rate="3/h")
    laptop = Client()
    attempt("right", client=laptop)
    rotate(settings, keeps_old_key)
    for number in range(3):
        attempt(ip=f"203.0.113.{number}")
    who = {"client": laptop, "ip": "198.51.100.9"} if known_by == "cookie" else {}
    assert attempt("right", name, ip="198.51.100.1").status_code != 200
    assert (attempt("right", name, **who).status_code == 200) == is_known


def test_a_login_moves_a_device_to_the_new_secret_key(settings):
    LoginRule.objects.filter(per="username").update(rate="3/h")
    used, unused = Client(), Client()
    attempt("right", client=used)
    attempt("right", client=unused, ip="192.0.2.2")
    rotate(settings)
    attempt("right", client=used)
    settings.SECRET_KEY_FALLBACKS = []
    for number in range(3):
        attempt(ip=f"203.0.113.{number}")
    assert attempt("right", client=unused, ip="192.0.2.2").status_code == 429
    assert attempt("right", client=used, ip="198.51.100.9").status_code == 200
    assert attempt("right").status_code == 200


def test_an_address_is_known_for_thirty_days(clock):
    attempt("right")
    clock.advance(30 * 86_400)
    for number in range(50):
        attempt(ip=f"203.0.113.{number}")
    assert attempt("right").status_code == 429


def test_a_locked_attempt_hashes_nothing_and_queries_only_the_log(monkeypatch):
    fail(6)
    monkeypatch.delattr(MD5PasswordHasher, "encode")
    with CaptureQueriesContext(connection) as queries:
        assert attempt("right").status_code == 429
    assert not [query for query in queries if "auth_user" in query["sql"] or "loginrule" in query["sql"]]


def test_the_lock_is_signalled_and_logged_without_anything_typed(sam):
    heard = []

    def listen(user, ip, seconds, **kwargs):
        heard.append((user, ip, seconds))

    login_locked.connect(listen)
    fail(7, password="hunter2")
    fail(6, name="hunter2")
    login_locked.disconnect(listen)
    assert heard == [(sam, "192.0.2.1", 60), (None, "192.0.2.1", 60)]
    rows = Violation.objects.order_by("-count")
    assert list(rows.values_list("limit_name", "label", "count")) == [
        ("login:username+ip", "sam", 2),
        ("login:username+ip", "", 1),
    ]
    assert "hunter2" not in str([list(rows.values()), current_locks()])


def test_an_error_report_shows_no_password_and_the_attempt_is_given_back(monkeypatch):
    password = "-".join("secret")
    with monkeypatch.context() as patch:
        patch.setattr("django_ratelimit_plans.login.attempt.Attempt.reserve", lambda self: 1 / 0)
        with pytest.raises(ZeroDivisionError) as caught:
            authenticate(username="sam", password=password)
    assert (
        password
        not in ExceptionReporter(None, caught.type, caught.value, caught.tb.tb_next).get_traceback_html()
    )
    with monkeypatch.context() as patch:
        patch.setattr(MD5PasswordHasher, "encode", lambda *args: 1 / 0)
        for _ in range(6):
            with pytest.raises(ZeroDivisionError):
                authenticate(username="sam", password="right")
    assert authenticate(username="sam", password="right")


def test_without_the_middleware_it_still_refuses(settings):
    settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    fail(5, ip="127.0.0.1")
    assert attempt("right", ip="127.0.0.1").status_code == 401
    assert basic(Client(), "sam", "right").status_code == 429


def test_sessions_test_logins_and_permissions_work_as_before(sam, admin_user):
    old, forced, typed = Client(), Client(), Client()
    old.force_login(admin_user, MODEL_BACKEND)
    forced.force_login(admin_user)
    assert typed.login(username="admin", password="password")
    for client in (old, forced, typed):
        assert client.session[BACKEND_SESSION_KEY] == MODEL_BACKEND
        assert client.get("/admin/auth/user/").status_code == 200
    assert not sam.has_perm("auth.view_user")


@pytest.mark.parametrize("name", ["a+b@example.com", "x" * 3000, "a\x00b"], ids=["email", "long", "NUL"])
def test_any_name_can_be_locked_and_unlocked(name, settings):
    settings.AUTHENTICATION_BACKENDS = [
        settings.AUTHENTICATION_BACKENDS[0],
        "django.contrib.auth.backends.BaseBackend",
    ]
    assert fail(6, name=name)[-1] == 429
    assert Violation.objects.get().count == 1
    assert unlock(name, "192.0.2.1") == 1
    assert fail(5, name=name) == [401] * 5


def test_the_unlock_command():
    fail(5)
    if stores.store_kind() == "memory":
        with pytest.raises(CommandError, match="cannot reach"):
            call_command("ratelimit", "unlock", "--ip", "192.0.2.1")
        return
    call_command("ratelimit", "unlock", "--ip", "192.0.2.1", stdout=(out := StringIO()))
    assert (out.getvalue(), attempt("right").status_code) == ("Locks lifted: 1.\n", 200)


@pytest.mark.skipif(connection.vendor == "mysql", reason="Its usernames cannot differ only in case.")
def test_a_look_alike_accounts_cookie_forgives_no_guesses(django_user_model):
    django_user_model.objects.create_user("SAM", password="own")
    laptop = Client()
    attempt("own", "SAM", client=laptop)
    fail(4)
    assert attempt("own", "SAM", client=laptop).status_code == 200
    assert fail(2) == [401, 429]


def test_a_backend_with_its_own_word_for_the_name(settings, admin_user):
    settings.AUTHENTICATION_BACKENDS = [settings.AUTHENTICATION_BACKENDS[0], f"{__name__}.ByLogin"]
    tries = [("sam", "no")] * 4 + [("admin", "right"), ("sam", "no"), ("sam", "no"), ("admin", "right")]
    answers = [Client().post("/password/", {"login": name, "password": password}) for name, password in tries]
    assert [answer.status_code for answer in answers[4:]] == [200, 401, 429, 200]


def test_an_async_error_report_shows_no_password(monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.login.attempt.Attempt.fail", lambda self: 1 / 0)

    async def report():
        try:
            await aauthenticate(username="sam", password="-".join("secret"))
        except ZeroDivisionError as error:
            return ExceptionReporter(None, type(error), error, error.__traceback__).get_traceback_html()

    assert "-".join("secret") not in async_to_sync(report)()


def test_each_login_starts_the_thirty_days_again(clock):
    for _ in range(2):
        attempt("right")
        clock.advance(20 * 86_400)
    for number in range(50):
        attempt(ip=f"203.0.113.{number}")
    assert attempt("right", ip="192.0.2.2").status_code == 429
    assert attempt("right").status_code == 200


def test_a_success_does_not_forgive_guesses_made_while_it_was_being_checked(clock, monkeypatch):
    verify = MD5PasswordHasher.verify

    def verify_slowly(hasher, password, encoded):
        if password == "right":
            clock.advance(0.1)
            fail(4)
        return verify(hasher, password, encoded)

    monkeypatch.setattr(MD5PasswordHasher, "verify", verify_slowly)
    assert attempt("right").status_code == 200
    assert fail(2) == [401, 429]


def test_a_hosts_test_may_pass_a_mock_as_the_request(sam):
    request = Mock(META={"REMOTE_ADDR": "192.0.2.1"}, COOKIES={}, parser_context={})
    assert authenticate(request, username="sam", password="wrong") is None
    assert authenticate(request, username="sam", password="right") == sam
