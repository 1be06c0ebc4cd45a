"""Support's work in real Chromium, under the admin themes that replace Django's templates and styles."""

import pytest
from playwright.sync_api import expect

from tests.project import settings

pytestmark = pytest.mark.slow
SET_UP = """
from django.contrib.auth.models import User
from django.core.management import call_command
from django.utils import timezone
from django_ratelimit_plans.models import Violation
call_command("ratelimit", "init")
User.objects.create_superuser("support", password="right")
now = timezone.now()
Violation.objects.create(subject="user:1", limit_name="requests", minute=now, first_seen=now, last_seen=now)
"""


@pytest.mark.parametrize("theme", ["unfold", "jazzmin", "grappelli"])
def test_support_can_work_under_a_theme(start_site, page, theme):
    # The themes have inline scripts, which this middleware's policy forbids.
    middleware = [name for name in settings.MIDDLEWARE if name != "tests.project.hooks.marking"]
    apps = [theme, *settings.INSTALLED_APPS]
    site = start_site("--threads", 4, setup=SET_UP, INSTALLED_APPS=apps, MIDDLEWARE=middleware)
    pages = f"{site.url}/admin/django_ratelimit_plans"
    page.route(lambda url: not url.startswith(site.url), lambda route: route.abort())  # Jazzmin's fonts

    def press(control):
        expect(control).to_be_visible()
        assert control.bounding_box()["height"] >= 20
        assert control.evaluate("control => control.scrollWidth <= control.clientWidth + 1")
        with page.expect_navigation():
            control.click()

    def fill(field, text):
        expect(field).not_to_have_css("border-bottom-width", "0px")
        field.fill(text)

    page.goto(f"{pages}/violation/")
    page.locator("[name=username]").fill("support")
    page.locator("[name=password]").fill("right")
    with page.expect_navigation():
        page.keyboard.press("Enter")

    page.locator(".action-select").check()
    page.locator("select[name=action]").select_option("mark_reviewed", force=True)  # Jazzmin covers it
    fill(page.locator("[name=note]"), "Seen.")
    press(page.locator("button[name=index]"))
    expect(page.locator("#result_list")).to_contain_text("Reviewed (support)")

    page.goto(f"{pages}/customer/user_3A1/change/")
    limit = page.locator(".rl-limit", has_text="requests")
    raising = page.locator("details", has_text="Raise a limit")
    raising.locator("summary").click()
    raising.locator("select").select_option("requests", force=True)
    fill(raising.get_by_label("New amount"), "900")
    press(raising.get_by_role("button", name="Raise for 24 hours"))
    expect(limit).to_contain_text("900 a minute")

    page.goto(f"{pages}/customer/")
    expect(page.locator(".rl-section").get_by_role("link", name="Custom limits")).to_be_visible()
    page.goto(f"{pages}/plan/")
    fill(page.get_by_label("monthly (Pro)"), "2,000,000")
    press(page.get_by_role("button", name="Save", exact=True))
    expect(page.locator(".rl-pricing")).to_contain_text("2,000,000 a month")
    with page.expect_navigation():
        page.locator(".rl-section").get_by_role("link", name="Limits").click()
    expect(page.locator("a[href$='/limit/add/']:visible")).to_have_count(1)

    with page.expect_navigation():
        page.locator("#result_list").get_by_role("link", name="requests").first.click()
    expect(page.locator("#limit_form [name=_opened_on]")).to_have_count(1)
    fill(page.locator("#id_rate"), "1/day")
    expect(page.locator("#id_message")).to_be_hidden()
    page.get_by_text("What customers are told").click()
    fill(page.locator("#id_message"), "Slow down.")
    press(page.locator("[name=_save]:visible").first)
    expect(page.get_by_role("heading", name="Nothing has been saved yet")).to_be_visible()
    press(page.get_by_role("button", name="Yes, make this change"))
    expect(page.locator("#result_list")).to_contain_text("1 a day")
