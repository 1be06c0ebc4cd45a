"""Guesses count against the account, under every name that leads to it."""

from types import SimpleNamespace

import pytest
from allauth.account.auth_backends import AuthenticationBackend
from allauth.account.models import EmailAddress
from django.contrib.auth import authenticate
from django.contrib.auth.backends import BaseBackend
from django.contrib.auth.hashers import MD5PasswordHasher
from django.contrib.auth.models import User
from django.db import connection
from django.http import HttpResponse
from django.test import Client
from django.urls import path

from django_ratelimit_plans import unlock
from django_ratelimit_plans.login import other_backends
from django_ratelimit_plans.login.locks import current_locks
from django_ratelimit_plans.models import LoginRule, Violation
from tests.manual import sample
from tests.project.settings import AUTHENTICATION_BACKENDS
from tests.shortcuts import attempt, fail

pytestmark = pytest.mark.usefixtures("store", "clock", "sam")
EMAIL = "sam@example.com"
OURS, MODEL, _ = AUTHENTICATION_BACKENDS


@pytest.fixture
def checked(monkeypatch):
    """The passwords that have been compared with an account's."""
    seen, verify = set(), MD5PasswordHasher.verify
    monkeypatch.setattr(
        MD5PasswordHasher, "verify", lambda self, text, encoded: seen.add(text) or verify(self, text, encoded)
    )
    return seen


class Directory(BaseBackend):
    def authenticate(self, request, username, password):
        user = User.objects.get(username="sam")
        return user if user.check_password(password) else None


class Extended(AuthenticationBackend):
    def authenticate(self, request, **credentials):
        return super().authenticate(request, **credentials)


def through_allauth(name, password):
    return Client().post("/accounts/login/", {"login": name, "password": password})


@pytest.mark.parametrize("door", [lambda name, password: attempt(password, name), through_allauth])
def test_five_are_checked_in_all(sam, checked, door):
    EmailAddress.objects.create(user=sam, email="other@example.com", verified=True)
    for number, name in enumerate(["sam", EMAIL, "other@example.com"] * 5):
        door(name, f"guess {number}")
    assert checked == {f"guess {number}" for number in range(5)}


def test_no_answer_links_two_names(clock):
    def answers(first, second, ip):
        fail(5, name=first, ip=ip)
        responses = [attempt(password, second, ip) for password in ["right"] + ["wrong"] * 6]
        return [(each.status_code, each.content, each.get("Retry-After"), each.cookies) for each in responses]

    assert answers("sam", EMAIL, "192.0.2.1") == answers("nobody", "no@example.com", "192.0.2.2")


def test_an_unchecked_password_takes_as_long_as_a_wrong_one(monkeypatch):
    fail(5)
    waits = []
    monkeypatch.setitem(other_backends._seconds, frozenset({"username", "password"}), 100)
    monkeypatch.setattr("django_ratelimit_plans.backends.time", SimpleNamespace(sleep=waits.append))
    assert attempt("right", EMAIL).status_code == 401
    assert [round(wait, -1) for wait in waits] == [100]


def test_it_hashes_as_often_too(monkeypatch):
    hashes, encode = [], MD5PasswordHasher.encode
    fail(4)
    monkeypatch.setattr(
        MD5PasswordHasher, "encode", lambda *arguments: hashes.append(1) or encode(*arguments)
    )
    attempt()
    assert len(hashes) == 2
    attempt("right", EMAIL)
    assert len(hashes) == 4


def test_the_other_name_works_again_when_the_lock_ends(clock):
    fail(5)
    assert attempt("right", EMAIL).status_code == 401
    clock.advance(60)
    assert attempt("right", EMAIL).status_code == 200


def test_support_sees_one_lock_and_the_refusal_behind_it(sam):
    fail(3)
    fail(2, name=EMAIL)
    assert attempt("right").status_code == 401
    assert [(lock.account, lock.per) for lock, _ in current_locks()] == [(f"user:{sam.pk}", "username+ip")]
    assert Violation.objects.values_list("label", "count").get() == ("sam", 1)
    assert unlock(EMAIL) == 1
    assert attempt("right").status_code == 200


def test_a_success_under_one_name_forgives_the_accounts_typos():
    fail(4, name=EMAIL)
    attempt("right")
    fail(4)
    assert attempt("right").status_code == 200


def test_a_name_that_no_backend_takes_is_not_the_accounts(settings):
    settings.AUTHENTICATION_BACKENDS = [OURS, MODEL]
    fail(5, name=EMAIL)
    assert attempt("right").status_code == 200


@pytest.mark.each_database
@pytest.mark.skipif(connection.vendor != "mysql", reason="Only its collation ignores accents.")
def test_the_databases_collation_decides(settings, checked):
    settings.AUTHENTICATION_BACKENDS = [OURS, MODEL]
    for name in ("sam", "sám", "sàm", "sâm", "säm", "sãm", "såm"):
        attempt(name, name)
    assert len(checked) == 5


def test_a_second_name_in_the_credentials_counts_too(checked):
    for number in range(8):
        Client().post("/password/", {"username": f"x{number}", "email": EMAIL, "password": number})
    assert len(checked) == 5


def test_trying_twice_in_one_request_does_not_get_it_checked(settings, checked):
    def twice(request):
        tries = [authenticate(request, **{field: EMAIL}, password="right") for field in ("email", "username")]
        return HttpResponse(status=200 if any(tries) else 401)

    fail(5, ip="127.0.0.1")
    settings.ROOT_URLCONF = type("Urls", (), {"urlpatterns": [path("", twice)]})
    assert Client().post("/").status_code == 401
    assert "right" not in checked


@pytest.mark.parametrize("known_by", ["cookie", "address"])
def test_a_device_is_known_for_the_account_under_any_name(known_by):
    laptop = Client()
    attempt("right", client=laptop)
    for number in range(50):
        attempt(ip=f"203.0.113.{number}")
    assert attempt("right", EMAIL, "198.51.100.1").status_code == 401
    ip, client = ("198.51.100.2", laptop) if known_by == "cookie" else ("192.0.2.1", None)
    assert attempt("right", EMAIL, ip, client).status_code == 200


def test_the_project_may_resolve_names(settings, configure, checked):
    exec(sample("docs/login.md", "def account"), names := {})
    configure(LOGIN_ACCOUNT=names["account"])
    settings.AUTHENTICATION_BACKENDS = [OURS, f"{__name__}.Directory"]
    for number, name in enumerate(["sam", "CORP\\sam", "sam@corp.example"] * 3):
        attempt(f"guess {number}", name)
    assert len(checked) == 5
    assert attempt("right", "corp\\sam").status_code == 401
    assert unlock("sam@corp.example") == 1
    assert attempt("right", "corp\\sam").status_code == 200


def test_a_lock_on_one_account_neither_opens_it_nor_bars_another_with_its_address():
    User.objects.create_user("eve", EMAIL, "own")
    fail(5, name="eve")
    assert [attempt(password, EMAIL).status_code for password in ("own", "right")] == [401, 200]


def test_a_subclass_of_allauths_backend_takes_the_same_names(sam, settings, checked):
    settings.AUTHENTICATION_BACKENDS = [OURS, f"{__name__}.Extended"]
    EmailAddress.objects.create(user=sam, email="other@example.com", verified=True)
    for number, name in enumerate(["sam", "other@example.com"] * 5):
        attempt(f"guess {number}", name)
    assert len(checked) == 5


def test_a_new_password_lifts_the_lock_on_a_name_that_only_the_project_knows(sam, settings, configure):
    configure(LOGIN_ACCOUNT=lambda request, name: name.removeprefix("corp/"))
    settings.AUTHENTICATION_BACKENDS = [OURS, f"{__name__}.Directory"]
    assert fail(6, name="corp/sam")[-1] == 429
    set_password(sam, "new")
    assert attempt("new", "corp/sam").status_code == 200


def test_a_stranger_cannot_clear_a_captcha_rule_either():
    LoginRule.objects.create(per="username", rate="2/h", action="challenge")
    stranger = User.objects.create_user("stranger", EMAIL)
    fail(2, name=EMAIL)
    set_password(stranger, "own")
    assert attempt(name=EMAIL).status_code == 429


def test_a_success_forgives_only_failures_on_its_own_host():
    fail(4, client=Client(HTTP_HOST="a.example"))
    assert attempt("right", client=Client(HTTP_HOST="b.example")).status_code == 200
    assert fail(2, client=Client(HTTP_HOST="a.example")) == [401, 429]


def set_password(user, text):
    user.set_password(text)
    user.save()


def test_a_new_password_lifts_the_accounts_locks(sam):
    fail(5)
    fail(5, name=EMAIL)
    for number in range(45):
        attempt(ip=f"203.0.113.{number}")
    sam.save()
    assert attempt("right").status_code == 429
    set_password(sam, "new")
    assert [attempt("new", name).status_code for name in ("sam", EMAIL)] == [200, 200]


def test_the_addresss_own_lock_outlasts_a_new_password(sam):
    for name in ("sam", "a", "b", "c"):
        fail(5, name=name)
    set_password(sam, "new")
    assert attempt("new").status_code == 429
    assert attempt("new", ip="192.0.2.2").status_code == 200


def test_a_stranger_cannot_lift_a_lock_by_taking_the_same_email_address(checked):
    stranger = User.objects.create_user("stranger", EMAIL)
    for number in range(15):
        attempt(f"guess {number}", EMAIL)
        set_password(stranger, "own")
    checked.clear()
    assert attempt("right").status_code == 401
    assert not checked
