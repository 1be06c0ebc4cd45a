"""Support's work in real Chromium, under the strict policy that tests.project.hooks.marking sets."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.servers import PostgreSQL, until

pytestmark = pytest.mark.slow
SET_UP = """
from django.contrib.auth.models import User
from django.core.management import call_command
from rest_framework.authtoken.models import Token
call_command("ratelimit", "init")
User.objects.create_superuser("support", password="right")
Token.objects.create(key="sam", user=User.objects.create_user("sam", "sam@example.com", "right"))
"""
SESSION_OF_SAM = """
from django.contrib.auth.models import User
from django.test import Client
client = Client()
client.force_login(User.objects.get(username="sam"))
print("sessionid=" + client.cookies["sessionid"].value)
"""


def test_support_finds_a_refused_customer_and_helps(start_site, redis, page):
    site = start_site(
        "--threads", 4, setup=SET_UP, CACHES=redis.caches(), RATELIMIT_PLANS={"STORE_TIMEOUT": 5}
    )
    pages = f"{site.url}/admin/django_ratelimit_plans"

    def call():
        return site.get("/api/drf/", Authorization="Token sam")

    def log_in(password):
        return site.get("/password/", {"username": "sam", "password": password}).status

    def click(name):
        page.get_by_role("button", name=name, exact=True).first.click()
        expect(page.locator(".messagelist .success")).to_be_visible()

    page.goto(f"{pages}/overview/")
    page.get_by_label("Username").fill("support")
    page.get_by_label("Password").fill("right")
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_text("Limits are being counted.")).to_be_visible()

    assert [call().status for _ in range(61)][-1] == 429
    page.get_by_placeholder("Name, email").fill("sam@example.com")
    page.get_by_role("button", name="Find a customer").click()
    full = page.locator(".rl-limit", has_text="60 of 60 used")
    expect(full).to_contain_text("from the plan “free”")
    page.locator(".rl-status").get_by_role("button", name="Raise for 24 hours").click()
    expect(page.locator(".rl-limit", has_text="120 a minute")).to_contain_text("of 120 used")
    assert call().status == 200

    page.get_by_role("link", name="History").click()
    violations = page.locator("section", has_text="Recent refusals").get_by_role("link")
    until(lambda: page.reload() and violations.count())
    violations.first.click()
    page.get_by_label("State").select_option("reviewed")
    page.get_by_label("Note").fill("Raised for a day.")
    click("Save")
    expect(page.locator("#result_list")).to_contain_text("Reviewed")

    page.goto(f"{pages}/plan/")
    page.get_by_label("requests (Anonymous)").fill("7")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="No, go back to the form").click()
    expect(page.get_by_label("requests (Anonymous)")).to_have_value("7")
    page.get_by_role("button", name="Save", exact=True).click()
    click("Yes, make this change")
    assert site.get("/api/drf/").headers["RateLimit"].startswith("limit=7,")

    assert [log_in(password) for password in ["wrong"] * 5 + ["right"]][-1] == 429
    page.goto(f"{pages}/lockout/")
    click("Unlock")
    assert log_in("right") == 200

    for name in ("explain/?path=/api/drf/&subject=sam", "endpoint/1/change/", "limit/", "override/add/"):
        assert page.goto(f"{pages}/{name}").ok


def test_a_person_solves_a_real_captcha(start_site, page):
    rule = '[[login_rules]]\nper = "username"\nrate = "2/h"\naction = "challenge"'
    site = start_site("--threads", 4, setup=SET_UP, rules=rule)

    def log_in(password, answer=None):
        page.get_by_label("Username").fill("sam")
        page.get_by_label("Password").fill(password)
        if answer:
            page.get_by_label("Captcha").fill(answer)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_load_state()

    page.goto(f"{site.url}/login/captcha/")
    log_in("wrong")
    expect(page.locator("img.captcha")).to_have_count(0)
    log_in("wrong")
    expect(page.get_by_text("too many failed logins")).to_be_visible()
    assert page.locator("img.captcha").evaluate("image => image.decode().then(() => image.naturalWidth)")
    log_in("right", "no such letters")
    expect(page.get_by_text("Invalid CAPTCHA")).to_be_visible()
    # The test cannot read the picture, so it looks up the letters that the picture was drawn from.
    key = page.locator("[name=captcha_0]").input_value()
    look_up = (
        f"from captcha.models import CaptchaStore\nprint(CaptchaStore.objects.get(hashkey={key!r}).response)"
    )
    log_in("right", site.shell(look_up))
    expect(page.get_by_text("Welcome")).to_be_visible()


TOKENS = '[[limits]]\nname = "tokens"\nplan = "free"\nrate = "1000/month"\nmode = "soft"\ncounts = "charges"'


def test_a_wrong_edit_is_explained_and_undone_on_several_workers(start_site, running, redis, browser, page):
    database, options = running(PostgreSQL()), {"STORE_TIMEOUT": 5}
    site = start_site(
        "-w", 3, setup=SET_UP, database=database.settings, CACHES=redis.caches(), RATELIMIT_PLANS=options
    )
    site.apply(TOKENS)
    pages, sam = f"{site.url}/admin/django_ratelimit_plans", site.shell(SESSION_OF_SAM)
    pk = site.shell("print(Limit.objects.get(name='tokens').pk)")
    form = f"{pages}/limit/{pk}/change/"

    def press(name):
        page.get_by_role("button", name=name, exact=True).first.click()
        page.wait_for_load_state()

    def reserve(amount):
        return site.get(f"/api/reserving/?amount={amount}", Cookie=sam)

    def amounts_in_workers():
        answers = site.from_each_worker(3, "/api/usage/", Cookie=sam)
        limits = [each for answer in answers for each in json.loads(answer.body)["limits"]]
        return {each["limit"] for each in limits if each["name"] == "tokens"}

    page.goto(form)
    page.get_by_label("Username").fill("support")
    page.get_by_label("Password").fill("right")
    press("Log in")
    signed_in = page.context.storage_state()
    colleague = browser.new_page(storage_state=signed_in)
    colleague.goto(form)

    page.get_by_label("Rate:").fill("100/month")
    page.get_by_label("Cap on overage").fill("400")
    press("Save")
    press("Yes, make this change")
    colleague.get_by_text("What customers are told").click()
    colleague.get_by_label("Message").fill("Buy more.")
    colleague.get_by_role("button", name="Save", exact=True).click()
    expect(colleague.get_by_text("1,000 a month → 100 a month")).to_be_visible()
    colleague.close()

    until(lambda: amounts_in_workers() == {100})
    assert [reserve(150).status for _ in range(4)] == [200, 200, 200, 429]
    for _ in range(6):
        site.get("/password/", {"username": "sam", "password": "wrong"})
    until(lambda: page.goto(f"{pages}/customer/?q=sam") and "The call asked for 150" in page.content())
    expect(page.locator(".rl-answer")).to_contain_text("Refused now")
    expect(page.get_by_text("Logins from 127.0.0.1 are refused now by a lock")).to_be_visible()
    customer = page.url

    phone = browser.new_page(storage_state=signed_in, locale="ko", viewport={"width": 390, "height": 800})
    for url in (
        customer,
        f"{pages}/revision/",
        f"{pages}/revision/4/change/",
        form.replace("change", "history"),
    ):
        phone.goto(url)
        assert re.search("[가-힣]", phone.locator("#content h2, #content .rl-revision").first.inner_text()), (
            url
        )
        assert phone.evaluate("document.documentElement.scrollWidth") <= 390, url
    phone.goto(customer.replace("change", "usage"))
    for figure in phone.locator(".rl-figures .rl-number:visible").all():
        assert figure.evaluate("cell => cell.getBoundingClientRect().right") <= 390
    total = phone.locator(".rl-total", has_text="tokens")
    expect(total.locator(".rl-number:visible")).to_have_text(["450", "100", "0", "350", "0"])
    phone.close()

    page.goto(f"{pages}/revision/")
    page.locator(".rl-revision a").first.click()
    page.get_by_label("Correct the bill too").check()
    press("Undo this change")
    expect(page.get_by_text("sam (overage 350 → 0)")).to_be_visible()
    press("Yes, make this change")
    expect(page.locator(".rl-revision").first).to_contain_text("with a correction of the bill")
    until(lambda: amounts_in_workers() == {1000})
    page.goto(customer)
    expect(page.locator(".rl-answer")).to_contain_text("The same call would pass")
    assert reserve(150).status == 200
    site.stop()
    site.start()
    assert [(row["used"], row["overage"]) for row in site.call("history", None, "tokens")] == [(600, 0)]
