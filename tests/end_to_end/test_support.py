"""What the admin says in Chromium is what the API then answers.

The tests share one site: gunicorn's workers on PostgreSQL and Redis, behind nginx. Each has customers of its
own, and edits only rules that no other test meets, so they can run in any order.
"""

import json
import math
import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.servers import Nginx, PostgreSQL, Redis, until
from tests.sites import Site

pytestmark = [pytest.mark.live, pytest.mark.slow]

WORKERS = 3
API, SEARCH, FEED = "/api/drf/", "/api/private/", "/api/drf.json"
REPORTS, EXPORTS = "/throttled/", "/api/all-three/"
LONG_NAME = "maximiliana.wolfeschlegelsteinhausen@accounts.example.com"
RULES = f"""
limits = [
  {{ name = "requests", plan = "anonymous", rate = "2/d", algorithm = "sliding_log" }},
  {{ name = "requests", plan = "free", rate = "3/d", algorithm = "sliding_log" }},
  {{ name = "requests", plan = "pro", rate = "6/d", algorithm = "sliding_log" }},
  {{ name = "requests", plan = "team", rate = "5/d", algorithm = "sliding_log" }},
  {{ name = "requests", plan = "team", rate = "2/d", algorithm = "sliding_log", mode = "shadow" }},
  {{ name = "search", endpoint = "search", rate = "2/h", algorithm = "token_bucket" }},
  {{ name = "feed", endpoint = "feed", rate = "1/month" }},
  {{ name = "reports", endpoint = "reports", rate = "1/d", algorithm = "sliding_log" }},
  {{ name = "exports", endpoint = "exports", rate = "1/d", algorithm = "sliding_log" }},
]
login_rules = [{{ per = "username", rate = "2/d", lockout = "1h" }}]

[plans]
anonymous = {{ default_for = "anonymous" }}
free = {{ default_for = "authenticated" }}
team = {{}}
pro = {{}}
business = {{}}
enterprise = {{}}

[endpoints]
default = {{ paths = ["{API}"] }}
search = {{ paths = ["{SEARCH}"] }}
feed = {{ paths = ["{FEED}"] }}
reports = {{ paths = ["{REPORTS}"] }}
exports = {{ paths = ["{EXPORTS}"] }}
"""
SET_UP = f"""
import json
from django.contrib.auth.models import Group, User
from django.test import Client
from rest_framework.authtoken.models import Token
from rest_framework_api_key.models import APIKey
from django_ratelimit_plans import set_override, set_plan

users, credentials = dict(), dict()
names = "alice bruno carla dmitri erin farid greta hana ivan jonas karim lucia mateo nadia oscar {LONG_NAME}"
for name in names.split():
    users[name] = User.objects.create_user(name, password="right")
    credentials[name] = "Token " + Token.objects.create(user=users[name]).key
for organisation, member in dict(Acme="alice", Globex="bruno", Initech="carla", Hooli="dmitri").items():
    users[member].groups.create(name=organisation)
    key = organisation + ": backend"
    credentials[key] = "Api-Key " + APIKey.objects.create_key(name=key)[1]
set_override(users["jonas"], "feed", "2/month")
set_plan(users["karim"], "team")
set_plan(users["lucia"], "team")
set_plan(users["mateo"], "pro")

browser = Client()
browser.force_login(User.objects.create_superuser("support"))
print(json.dumps([credentials, browser.session.session_key]))
"""


class Deployment:
    """The site as its customers reach it, through nginx."""

    def __init__(self, stack):
        self.database, redis = stack.enter_context(PostgreSQL()), stack.enter_context(Redis())
        self.site = Site(
            *("--workers", WORKERS, "--preload"),
            database=self.database.settings,
            CACHES=redis.caches(),
            RATELIMIT_PLANS={
                "SUBJECT": "tests.project.hooks.group_of_user_or_key",
                "TRUSTED_PROXIES": ["127.0.0.1"],
                "STORE_TIMEOUT": 10,
            },
        )
        self.site.manage("migrate")
        self.site.apply(RULES)
        self.credentials, self.session = json.loads(self.site.shell(SET_UP))
        self.nginx = stack.enter_context(Nginx(stack.enter_context(self.site).url))

    def _as(self, caller):
        """A caller is a user's name, a key's name, or a loopback address."""
        if caller in self.credentials:
            return {"port": self.nginx.port, "Authorization": self.credentials[caller]}
        return {"port": self.nginx.port, "source": caller}

    def get(self, caller, path=API, body=None):
        return self.site.get(path, body, **self._as(caller))

    def statuses(self, caller, count, path=API):
        return [self.get(caller, path).status for _ in range(count)]

    def ask_each_worker(self, caller):
        """The usage endpoint charges nothing, so it can be asked again and again."""
        return self.site.from_each_worker(WORKERS, "/api/usage/", **self._as(caller))

    def wait_for_limit(self, caller, name, amount):
        """Waits until every worker gives the caller that amount. None stands for no such limit."""

        def amount_in(response):
            return {each["name"]: each["limit"] for each in json.loads(response.body)["limits"]}.get(name)

        until(lambda: {amount_in(response) for response in self.ask_each_worker(caller)} == {amount})

    def wait_for_status(self, caller, status):
        until(lambda: {response.status for response in self.ask_each_worker(caller)} == {status})


class Support:
    """A member of staff at the browser."""

    def __init__(self, page, api):
        self.page, self.api = page, api
        self.answer, self.messages = page.locator(".rl-answer"), page.locator(".messagelist")

    def open(self, path):
        assert self.page.goto(f"{self.api.nginx.url}/admin/django_ratelimit_plans/{path}").ok

    def open_when(self, path, locator):
        """Workers write what they have seen a moment after they answer, so this reloads until it shows."""
        until(lambda: self.open(path) or locator.count())

    def reload_until(self, locator, text):
        """It also serves after a button, as the next page may come from a worker that has yet to hear."""
        until(lambda: text in " ".join(locator.all_inner_texts()) or not self.page.reload())

    def open_customer(self, name):
        self.open_when(f"customer/?q={name}", self.answer.filter(has_not_text="Unknown"))

    def open_limit(self, name):
        self.open(f"limit/?q={name}")
        self.follow(name)

    def link(self, name):
        return self.page.locator("#content").get_by_role("link", name=name, exact=True).first

    def follow(self, name):
        with self.page.expect_navigation():
            self.link(name).click()

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def press(self, name, within=None):
        with self.page.expect_navigation():
            self.button(name, within).click()

    def limit(self, name):
        return self.page.locator(".rl-limit", has=self.page.get_by_text(name, exact=True))

    def section(self, heading):
        return self.page.locator("section", has=self.page.get_by_role("heading", name=heading, exact=True))

    def unfold(self, action):
        """Opens one of the actions of a customer's page, and returns it."""
        details = self.page.locator("details", has=self.page.locator("summary", has_text=action))
        details.locator("summary").click()
        return details

    def offer_requests(self, amount):
        """Fills in the form that raises the limit, and returns it."""
        form = self.unfold("Raise a limit")
        form.locator("select").select_option("requests")
        form.get_by_label("New amount").fill(str(amount))
        return form

    def raise_requests(self, amount):
        self.press("Raise for 24 hours", self.offer_requests(amount))

    def change_plan(self, plan, trial_days=""):
        self.unfold("Change the plan")
        self.page.locator("#id_plan").select_option(label=plan)
        self.page.get_by_label("Days, if it is a trial").fill(trial_days)
        self.press("Change the plan")

    def double_click(self, button):
        """Both clicks wait for the table of sessions, so that two workers then handle them at once."""
        import psycopg  # only the slow tests need it installed

        button.hover()
        with self.page.expect_event("load"):  # the second click aborts the navigation of the first
            with psycopg.connect(host="127.0.0.1", port=self.api.database.port, user="postgres") as database:

                def waiting():
                    return database.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]

                database.execute("LOCK django_session")
                for clicks in (1, 2):
                    self.page.mouse.down(click_count=clicks)
                    self.page.mouse.up(click_count=clicks)
                    until(lambda clicks=clicks: waiting() == clicks)
            # A worker serves one request at a time, so both clicks are done once each has answered.
            self.api.ask_each_worker("127.0.0.1")


@pytest.fixture(scope="module")
def api():
    with ExitStack() as stack:
        yield Deployment(stack)


@pytest.fixture
def support(page, api):
    page.context.add_cookies([{"name": "sessionid", "value": api.session, "url": api.nginx.url}])
    yield Support(page, api)
    assert "Traceback" not in api.site.log


def test_an_organisation_is_found_on_its_real_plan_and_raised_from_there(support, api):
    assert api.statuses("alice", 1) + api.statuses("Acme: backend", 2) == [200] * 3
    support.open_when("customer/?q=acme", support.link("Acme"))
    support.follow("Acme")
    expect(support.answer).to_contain_text("Their calls are passing.")
    expect(support.section("Plan")).to_contain_text("Pro (set by the site's code)")
    expect(support.limit("requests")).to_contain_text("3 of 6 used")

    support.raise_requests(12)
    support.reload_until(support.limit("requests"), "3 of 12 used")
    api.wait_for_limit("alice", "requests", 12)
    assert api.statuses("Acme: backend", 10) == [200] * 9 + [429]

    support.follow("Usage")
    members = support.section("Users and API keys").locator("a")
    support.reload_until(members, "Acme: backend alice")  # the last to be seen is first


def test_a_member_is_refused_by_the_pool(support, api):
    assert api.statuses("Globex: backend", 6) == [200] * 6
    assert api.get("bruno").status == 429
    support.open_customer("bruno")
    expect(support.answer).to_contain_text("Refused now by “requests” (6 a day)")
    support.follow("History")
    support.reload_until(support.section("Recent refusals"), "requests")

    support.follow("Globex")
    support.follow("History")
    expect(support.section("Recent refusals")).to_contain_text("bruno")
    support.follow("Summary")
    support.press("Reset to 0 used", support.section("Are their calls refused?"))
    support.open_customer("bruno")
    expect(support.answer).to_contain_text("Not refused now.")
    until(lambda: api.get("bruno").status == 200)


def test_a_member_is_refused_by_a_block_on_the_organisation(support, api):
    assert api.get("carla").status == 200
    support.open_customer("carla")
    support.follow("Initech")
    support.press("Block", support.unfold("Block this customer"))
    support.press("Yes, make this change")
    api.wait_for_status("carla", 403)
    assert [api.get(caller).status for caller in ("carla", "Initech: backend")] == [403, 403]
    support.open_customer("carla")
    expect(support.answer).to_contain_text("Refused now by a block on Initech")

    support.follow("Initech")
    support.press("Unblock")
    api.wait_for_status("carla", 200)
    support.open_customer("carla")
    support.reload_until(support.answer, "Not refused now.")


def test_a_grant_on_a_member_points_at_the_organisation(support, api, page):
    def assign(customer):
        page.locator("#id_subject").fill(customer)
        page.locator("#id_plan").select_option(label="Free")
        support.press("Save")

    assert api.get("dmitri").status == 200
    support.open_customer("dmitri")
    support.open("assignment/add/")
    assign("dmitri")
    expect(page.locator(".errorlist")).to_contain_text("spends the allowance of Hooli")
    api.wait_for_limit("dmitri", "requests", 6)

    assign(re.search(r"org:\d+", page.locator(".errorlist").inner_text())[0])
    expect(support.messages).to_contain_text("successfully")
    api.wait_for_limit("dmitri", "requests", 3)
    assert api.statuses("dmitri", 3) == [200, 200, 429]


def test_a_raise_is_taken_back_and_holds_nobody_below_their_plan(support, api):
    assert api.statuses("erin", 4) == [200, 200, 200, 429]
    support.open_customer("erin")
    support.raise_requests(4)
    support.reload_until(support.answer, "Not refused now.")
    api.wait_for_limit("erin", "requests", 4)
    assert api.statuses("erin", 2) == [200, 429]

    support.change_plan("Pro")
    support.reload_until(support.limit("requests"), "4 of 6 used")
    api.wait_for_limit("erin", "requests", 6)
    assert api.statuses("erin", 3) == [200, 200, 429]

    support.change_plan("The default")
    api.wait_for_limit("erin", "requests", 4)
    support.raise_requests(5)
    expect(support.messages).to_contain_text("They have used 6 already")

    support.press("Take back", support.unfold("Take back"))
    support.reload_until(support.answer, "by “requests” (3 a day)")
    support.follow("History")
    expect(support.section("What staff have done")).to_contain_text("Took back the custom limit")
    api.wait_for_limit("erin", "requests", 3)
    assert api.get("erin").status == 429


def test_the_page_after_a_button_shows_what_it_did(support, api):
    assert api.get("oscar").status == 200
    support.open_customer("oscar")
    for amount in range(4, 8):  # chance decides which worker answers, so one try would prove little
        api.wait_for_limit("oscar", "requests", amount - 1)
        support.raise_requests(amount)
        assert f"1 of {amount} used" in support.limit("requests").inner_text()


def test_the_wait_is_that_of_retry_after(support, api):
    def minutes_to_wait():
        return math.ceil(int(api.get("farid", SEARCH).headers["Retry-After"]) / 60)

    assert api.statuses("farid", 2, SEARCH) == [200, 200]
    before = minutes_to_wait()
    support.open_customer("farid")
    said = re.search(r"by “search” .* passes in (\d+) minutes", support.answer.inner_text())
    assert before >= int(said[1]) >= minutes_to_wait()


def test_a_trial_outlasts_the_prefilled_form_and_ends_by_its_button(support, api):
    assert api.get("greta").status == 200
    support.open_customer("greta")
    support.change_plan("Pro", trial_days="7")
    api.wait_for_limit("greta", "requests", 6)

    support.press("Change the plan", support.unfold("Change the plan"))
    expect(support.messages).to_contain_text("nothing was changed")
    expect(support.section("Plan")).to_contain_text(re.compile(r"Pro \(a trial\).*then Free", re.S))
    assert api.statuses("greta", 3) == [200] * 3

    support.press("End the trial now", support.unfold("End the trial"))
    support.reload_until(support.answer, "by “requests” (3 a day)")
    api.wait_for_limit("greta", "requests", 3)
    assert api.get("greta").status == 429


def test_a_risky_edit_by_form_asks_first(support, api, page):
    assert api.statuses("hana", 2, REPORTS) == [200, 429]
    support.open_limit("reports")
    page.get_by_text("Watch only, allow overage, or turn off").click()
    page.locator("#id_mode").select_option("off")
    support.press("Save")
    expect(page.locator(".rl-changes")).to_contain_text("reports, 1 a day → no limit")
    assert api.get("hana", REPORTS).status == 429

    support.press("Yes, make this change")
    api.wait_for_limit("hana", "reports", None)
    assert api.get("hana", REPORTS).status == 200


def test_a_delete_shows_its_impact_first(support, api, page):
    assert api.statuses("ivan", 2, EXPORTS) == [200, 429]
    support.open_limit("exports")
    support.follow("Delete")
    expect(support.messages).to_contain_text("exports, 1 a day → no limit")
    assert api.get("ivan", EXPORTS).status == 429

    with page.expect_navigation():
        page.get_by_role("button", name="Yes").click()
    api.wait_for_limit("ivan", "exports", None)
    assert api.get("ivan", EXPORTS).status == 200


def test_a_rename_carries_the_override_and_the_usage(support, api, page):
    assert api.get("jonas", FEED).status == 200
    support.open_limit("feed")
    page.locator("#id_name").fill("news")
    support.press("Save")
    expect(support.messages).to_contain_text("successfully")
    api.wait_for_limit("jonas", "news", 2)

    support.open_customer("jonas")
    expect(support.limit("news")).to_contain_text("1 of 2 used")
    assert api.get("jonas", FEED).status == 200
    assert json.loads(api.get("jonas", FEED).body)["limit_name"] == "news"


def test_a_shadow_report_names_whom_a_double_click_on_enforce_then_refuses(support, api, page):
    # Karim goes over the shadow limit, Lucia stays under it, and Mateo is on another plan.
    assert api.statuses("karim", 3) + api.statuses("lucia", 1) + api.statuses("mateo", 3) == [200] * 7
    support.open("limit/?mode__exact=shadow")
    support.follow("Watch only")
    listed = page.locator("#content tbody a")
    until(lambda: page.reload() and listed.count())
    expect(listed).to_have_text(["karim"])

    support.double_click(support.button("Enforce"))
    expect(support.messages).to_contain_text("is now enforced")
    api.wait_for_limit("karim", "requests", 2)
    assert [api.get(name).status for name in ("karim", "lucia", "mateo")] == [429, 200, 200]


def test_a_double_click_raises_once(support, api):
    assert api.get("nadia").status == 200
    support.open_customer("nadia")
    support.double_click(support.button("Raise for 24 hours", support.offer_requests(6)))
    support.open_customer("nadia")
    support.follow("History")
    expect(support.section("What staff have done").locator("tr")).to_have_count(1)
    api.wait_for_limit("nadia", "requests", 6)


def test_a_double_click_copies_once(support, page):
    support.open("plan/")
    support.double_click(support.button("Copy").last)
    expect(support.messages).to_contain_text("Copied from")
    support.open("plan/")
    expect(page.locator(".rl-pricing thead th", has_text="copy")).to_have_count(1)


def test_the_overview_reads_an_address_as_the_api_does(support, api, page):
    # The browser stands for a proxy on 127.0.0.1, which the site trusts as it does nginx.
    page.set_extra_http_headers({"X-Forwarded-For": "127.0.0.9"})
    support.open("overview/")
    line = page.get_by_text("Your address, as limits see it")
    expect(line).to_contain_text("127.0.0.9. It was read from X-Forwarded-For, through 127.0.0.1")

    assert api.statuses("127.0.0.9", 3) + api.statuses("127.0.0.10", 1) == [200, 200, 429, 200]
    support.open_customer("127.0.0.9")
    expect(support.answer).to_contain_text("by “requests” (2 a day)")


def expect_in_view(locator):
    """A person may have to scroll down to it, but never sideways."""
    locator.evaluate("element => window.scrollBy(0, element.getBoundingClientRect().top - 100)")
    expect(locator).to_be_in_viewport(ratio=0.99)


# Each width has its own address, because one that has logged in before skips the lock.
@pytest.mark.parametrize(("width", "address"), [(390, "127.0.0.20"), (1280, "127.0.0.21")])
def test_what_matters_is_in_view(support, api, page, width, address):
    def log_in(password):
        return api.get(address, "/password/", {"username": LONG_NAME, "password": password}).status

    page.set_viewport_size({"width": width, "height": 800})
    assert api.statuses(LONG_NAME, 4)[-1] == 429
    support.open_when(f"violation/?q={LONG_NAME}", page.locator("#result_list"))
    expect_in_view(page.locator(".field-review").first)

    support.open_customer(LONG_NAME)
    expect_in_view(support.answer)
    expect_in_view(support.button("Reset to 0 used", support.section("Are their calls refused?")))

    support.open(f"explain/?path={API}&subject={LONG_NAME}")
    expect(page.locator(".rl-callout")).to_contain_text("429 from “requests”")
    expect_in_view(page.get_by_text("3 of 3 used"))

    assert [log_in(password) for password in ("wrong", "wrong", "right")][-1] == 429
    support.open("lockout/")
    expect_in_view(support.button("Unlock"))
    support.press("Unlock")
    until(lambda: log_in("right") == 200)


def test_six_plans_fit_side_by_side(support, page):
    page.set_viewport_size({"width": 1280, "height": 800})
    support.open("plan/")
    expect_in_view(page.locator(".rl-pricing thead th").last)
