"""A success forgives typos without a search of the user table, and never a guess at another account."""

import pytest
from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.db import connection
from django.http import HttpResponse
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import path

from django_ratelimit_plans.models import LoginRule
from tests.project.settings import AUTHENTICATION_BACKENDS
from tests.shortcuts import attempt, fail

pytestmark = pytest.mark.usefixtures("store", "clock", "sam")
OURS, MODEL, ALLAUTH = AUTHENTICATION_BACKENDS
tells_case_apart = pytest.mark.skipif(connection.vendor == "mysql", reason="Its usernames ignore case.")


@pytest.fixture(autouse=True)
def only_djangos_backend(settings):
    settings.AUTHENTICATION_BACKENDS = [OURS, MODEL]


@pytest.mark.skipif(connection.vendor != "sqlite", reason="It reads SQLite's query plans.")
def test_a_right_password_after_a_wrong_one_scans_no_users():
    fail(1)
    with CaptureQueriesContext(connection) as queries:
        assert attempt("right").status_code == 200
    on_users = [query["sql"] for query in queries if 'FROM "auth_user"' in query["sql"]]
    with connection.cursor() as cursor:
        steps = [row[-1] for sql in on_users for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}")]
    assert {step.split()[0] for step in steps} == {"SEARCH"}


@pytest.mark.parametrize("typed", ["sam", "Sam"])
def test_typos_are_forgiven_again_and_again(typed):
    for _ in range(6):
        assert fail(4, name=typed) == [401] * 4
        assert attempt("right").status_code == 200
    assert fail(6, name=typed) == [401] * 5 + [429]


def test_a_password_that_works_at_the_second_try_of_one_request_leaves_no_failure(settings):
    def twice(request):
        tries = [authenticate(request, **{field: "sam"}, password="right") for field in ("email", "username")]
        return HttpResponse(status=200 if any(tries) else 401)

    settings.ROOT_URLCONF = type("Urls", (), {"urlpatterns": [path("", twice)]})
    assert {Client().post("/").status_code for _ in range(7)} == {200}


@tells_case_apart
@pytest.mark.parametrize(("victim", "own"), [("kim", "KIM"), ("kIm", "kim"), ("strasse", "straße")])
@pytest.mark.parametrize(
    ("per", "action"),
    [("username+ip", "lock"), ("username", "lock"), ("ip", "lock"), ("username", "challenge")],
)
def test_a_look_alike_account_earns_no_more_guesses(per, action, victim, own):
    LoginRule.objects.all().delete()
    LoginRule.objects.create(per=per, rate="5/m", action=action)
    User.objects.create_user(victim, password="right")
    User.objects.create_user(own, password="own")
    fail(3, name=victim)
    fail(1, name=own)
    assert attempt("own", own).status_code == 200
    assert fail(2, name=victim) == [401, 429]


@tells_case_apart
def test_nor_does_it_where_the_project_names_accounts(configure):
    configure(LOGIN_ACCOUNT=lambda request, name: name.lower())
    User.objects.create_user("SAM", password="own")
    fail(4)
    assert attempt("own", "SAM").status_code == 200
    assert fail(2) == [401, 429]


def test_nor_does_an_account_whose_email_address_is_the_victims_name(settings):
    settings.AUTHENTICATION_BACKENDS = [OURS, MODEL, ALLAUTH]
    User.objects.create_user("kim@example.com", password="right")
    User.objects.create_user("eve", "kim@example.com", "own")
    fail(4, name="kim@example.com")
    assert attempt("own", "kim@example.com").status_code == 200
    assert fail(2, name="kim@example.com") == [401, 429]
