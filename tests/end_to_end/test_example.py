import json
import re
import sys
from collections import Counter

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import Server, find, in_parallel
from tests.sites import Site


class Demo(Site):
    def __init__(self):
        super().__init__()
        self.env |= {
            "DJANGO_SETTINGS_MODULE": "example_project.settings",
            "DATABASE_FILE": str(self.file),
            "REDIS_URL": "",
        }

    def command(self):
        return [sys.executable, "-m", "django", "runserver", "--noreload", f"127.0.0.1:{self.port}"]

    def ready(self):
        return Server.ready(self)


USAGE_PAGE = """
from django.test import Client
client = Client(SERVER_NAME="localhost")
client.force_login(User.objects.get(username="pro"))
closed = Statement.objects.get(limit_key="tokens", invoice__startswith="sample")
print(closed.overage > 0 and f"<dd>{closed.overage:,}</dd>" in client.get("/usage/").text)
client.force_login(User.objects.get(username="member-2"))
page = client.get("/usage/").text
print(all(f"<h2>{name}</h2>" in page for name in ("member", "requests", "monthly")))
"""


def tokens_of(site, token):
    limits = json.loads(site.get("/api/usage/", Authorization=token).body)["limits"]
    return next(each for each in limits if each["name"] == "tokens")


@pytest.mark.live
@pytest.mark.slow
def test_the_demo(running):
    site = Demo()
    site.manage("migrate")
    printed = site.manage("seed")
    assert site.manage("seed") in printed
    assert re.search(
        r"requests \(free\).*\n  Suggested: keep 60 a minute", site.manage("ratelimit", "suggest")
    )
    token = re.search(r"Token \w+", printed)[0]
    running(site)
    assert [site.get(path).status for path in ("/", "/contact/", "/login/", "/clock/")] == [200] * 4
    assert b"200,000 a month per seat" in site.get("/pricing/").body
    assert site.shell(USAGE_PAGE).split() == ["True", "True"]
    assert [site.get("/api/books/", Authorization=token).status for _ in range(61)] == [200] * 60 + [429]
    assert Counter(in_parallel(lambda _: site.get("/api/export/").status, 4)) == {200: 2, 429: 2}
    assert site.get("/api/blurb/", "").status == 200
    free, pro = (
        "Token " + site.shell(f"print(Token.objects.get(user__username={name!r}))")
        for name in ("free", "pro")
    )
    site.manage("ratelimit", "reset", "free", "requests")
    site.shell(
        "from django_ratelimit_plans import *\ncharge(User.objects.get(username='free'), 'tokens', 2000)"
    )
    for token, column, before, sign in ((free, "credits", 1000, -1), (pro, "overage", 400, 1)):
        story = site.get("/api/story/", "", Authorization=token).body
        assert story.count(b"\n") == 5
        assert tokens_of(site, token)[column] == before + sign * len(story)
    assert "sample-importer" in site.shell("print(*Violation.objects.values_list('label'))")


SET_UP = """
from django.contrib.auth.models import User
from rest_framework.authtoken.models import Token
from django_ratelimit_plans import block
for name in ("free", "blocked"):
    Token.objects.create(user=User.objects.create(username=name))
block(User.objects.get(username="blocked"))
"""
BAN_RULE = '[[ban_rules]]\nname = "rude"\non = "429"\nrate = "11/h"\nper = "subject"\nduration = "1h"'
SMALL_LIMIT = """
[endpoints.search]
paths = ["/api/search/"]
[[limits]]
name = "search"
endpoint = "search"
rate = "1/h"
algorithm = "sliding_log"
"""


@pytest.fixture
def demo(running):
    site = Demo()
    site.manage("migrate")
    site.manage("ratelimit", "init")
    site.apply(SMALL_LIMIT + BAN_RULE)
    site.shell(SET_UP)
    return running(site)


@pytest.mark.live
@pytest.mark.slow
def test_the_pages_are_in_the_language_of_the_browser(demo):
    def english_words(path, language):
        html = demo.get(path, Accept_Language=language).body.decode()
        assert f'<html lang="{language}">' in html
        script_texts = re.findall(r'data-[\w-]+="(.*?)"', html)
        text = re.sub(r"{\w+}", "", " ".join([re.sub("<.*?>", " ", html, flags=re.S), *script_texts]))
        names = {"API", "CAPTCHA", "HTTP", "IP", "admin", "blocked", "free"}
        return set(re.findall("[A-Za-z]+", text)) - names

    for path in ("/", "/contact/", "/contact/sent/", "/login/"):
        assert english_words(path, "en")
        assert english_words(path, "ko") == set()


@pytest.fixture
def phone():
    program = find("chromium", "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )
        yield browser.new_page(viewport={"width": 390, "height": 844}, locale="en")
        browser.close()


@pytest.mark.slow
def test_the_pages_say_what_is_true_on_a_phone(demo, phone):
    caption, last_call = phone.locator("caption"), phone.locator("#log div").first

    def click(name):
        phone.get_by_role("button", name=name, exact=True).click()

    def send_message(text):
        phone.get_by_label("Message").fill(text)
        click("Send")

    phone.goto(f"{demo.url}/contact/")
    for _ in range(3):
        send_message("In time")
        expect(phone.get_by_text("Accepted")).to_be_visible()
        phone.get_by_role("link", name="Send another message").click()
    send_message("One too many")
    expect(phone.locator("body")).to_contain_text("Too many requests")
    phone.go_back()
    expect(phone.get_by_label("Message")).to_have_value("One too many")
    expect(phone.get_by_text("Accepted")).to_have_count(0)

    phone.goto(demo.url)
    expect(caption).to_have_text("Plan: free")
    phone.get_by_label("Caller").select_option(label="blocked")
    expect(caption).to_have_text("Access has been blocked.")
    click("Send 1")
    expect(last_call).to_have_text("403")

    phone.get_by_role("link", name="Log in").click()
    phone.go_back()
    expect(phone.locator("[name=token] :checked")).to_have_text("blocked")
    expect(caption).to_have_text("Access has been blocked.")

    phone.get_by_label("Caller").select_option(label="free")
    phone.get_by_label("Request").select_option(label="search (own limit)")
    click("Send 10")
    expect(phone.locator("#log div")).to_have_count(10)
    expect(last_call).to_have_text(re.compile(r"429\s+Retry-After: \d+\s+RateLimit: limit=1,"))
    for selector in ("#log", "html"):
        assert phone.locator(selector).evaluate("box => box.scrollWidth - box.clientWidth") == 0

    click("Send 10")
    expect(phone.locator("#log div")).to_have_count(20)
    expect(last_call).to_have_text(re.compile(r"403\s+Retry-After: \d+$"))
    expect(caption).to_contain_text("Access has been blocked for now.")

    for answer, text in [
        ({"status": 503, "json": {"error": "unavailable", "message": "Try later."}}, "Try later."),
        ({"status": 502, "body": "Bad gateway"}, "The usage could not be read (HTTP 502)."),
    ]:
        phone.route("**/api/usage/", lambda route, _, answer=answer: route.fulfill(**answer))
        phone.reload()
        expect(caption).to_have_text(text)

    phone.unroute_all()
    demo.stop()
    click("Send 1")
    expect(last_call).to_have_text("The server did not answer.")
    expect(caption).to_have_text("The server did not answer.")
