"""Shadow rules and challenges."""

import pytest
from django import forms
from django.contrib.auth.forms import AuthenticationForm
from django.test import Client, RequestFactory

from django_ratelimit_plans.forms import ChallengeMixin
from django_ratelimit_plans.login.locks import current_locks
from django_ratelimit_plans.models import LoginRule, Violation
from tests.shortcuts import ADMIN, attempt, edit, fail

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
    assert [lock.action for lock, _ in current_locks()] == ["challenge"]


def test_a_challenge_that_cannot_be_shown_states_the_wait_and_can_be_lifted(sam, admin_client):
    LoginRule.objects.create(per="username", rate="2/h", action="challenge")
    fail(2)
    assert attempt("right").json()["message"] == "Too many failed logins. Retry in 1 hour."
    ((lock, seconds),) = current_locks()
    assert (lock.action, seconds) == ("challenge", 3600)
    assert "Username (CAPTCHA)" in admin_client.get(f"{ADMIN}/lockout/").text
    admin_client.post(f"{ADMIN}/lockout/unlock/", {"key": lock.key})
    assert attempt("right").status_code == 200


def test_a_captcha_on_screen_is_checked_even_for_a_known_address():
    LoginRule.objects.create(per="ip", rate="2/h", action="challenge")
    attempt("right", ip="127.0.0.1")
    fail(2, name="other", ip="127.0.0.1")
    assert "captcha" in CaptchaForm(RequestFactory().get("/")).fields

    def accepts(**data):
        return CaptchaForm(
            RequestFactory().post("/"), {"username": "sam", "password": "right", **data}
        ).is_valid()

    assert [accepts(captcha="robot"), accepts(captcha=""), accepts(captcha="human")] == [False, False, True]
    assert accepts()


def test_a_captcha_says_why_it_is_asked():
    LoginRule.objects.create(per="username", rate="1/h", action="challenge")
    for _ in range(2):  # as the failure that brings it up is shown, and when it was not there to fill in
        form = CaptchaForm(RequestFactory().post("/"), {"username": "sam", "password": "wrong"})
        form.is_valid()
        assert str(form).count("too many failed logins") == 1
        assert "This field is required" not in str(form)
