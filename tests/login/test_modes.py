"""Shadow rules and challenges."""

import pytest
from django import forms
from django.contrib.auth.forms import AuthenticationForm
from django.test import Client, RequestFactory

from django_ratelimit_plans.forms import ChallengeMixin
from django_ratelimit_plans.login.locks import current_locks
from django_ratelimit_plans.models import LoginRule, Violation
from tests.rules import attempt, edit, fail

pytestmark = pytest.mark.usefixtures("store", "clock", "sam")


class CaptchaForm(ChallengeMixin, AuthenticationForm):
    def challenge_field(self):
        return forms.RegexField("^human$")


def test_a_shadow_rule_logs_beside_the_enforced_one():
    LoginRule.objects.create(per="username+ip", rate="2/m", mode="shadow")
    assert fail(6) == [401] * 5 + [429]
    assert Violation.objects.get(shadow=True).count >= 3


def test_past_its_rate_a_login_must_pass_the_challenge():
    LoginRule.objects.create(per="username", rate="2/h", action="challenge")

    def submit(**data):
        form = CaptchaForm(RequestFactory().post("/"), {"username": "sam", **data})
        return form.is_valid(), "captcha" in form.fields

    assert [submit(password="wrong") for _ in range(2)] == [(False, False), (False, True)]
    assert attempt("right").json()["error"] == "challenge_required"
    assert Client().post("/token/", {"username": "sam", "password": "right"}).status_code == 429
    assert submit(password="right") == submit(password="right", captcha="robot") == (False, True)
    assert submit(password="right", captcha="human") == (True, True)


def test_a_challenge_is_logged_under_the_account_and_a_rule_turned_off_lists_no_locks():
    LoginRule.objects.create(per="username", rate="5/h", action="challenge")
    fail(5)
    attempt(ip="192.0.2.2")
    assert Violation.objects.get(limit_name="challenge:username").label == "sam"
    edit(LoginRule.objects.get(per="username+ip"), mode="off")
    assert current_locks() == []
