"""The manual's samples run, and do what it says."""

import json
import re
import unittest
from copy import deepcopy
from io import BytesIO
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import AnonymousUser
from django.core import checks
from django.test import Client, override_settings
from django.urls import path
from django_otp.oath import totp
from django_otp.plugins.otp_totp.models import TOTPDevice
from ninja import NinjaAPI
from rest_framework.decorators import api_view

import django_ratelimit_plans
from django_ratelimit_plans import conf, ratelimit, set_plan, usage
from django_ratelimit_plans.core.rates import parse_rate
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Limit, UsageLine
from django_ratelimit_plans.rules import applying, rules_file
from django_ratelimit_plans.signals import quota_threshold, violation_started
from tests.admin.helpers import submit
from tests.manual import PAGES, sample, samples
from tests.project import settings as project
from tests.project.urls import urlpatterns as project_urls
from tests.servers import ROOT
from tests.shortcuts import ADMIN, limit, logged_in, ok, passed, statuses, with_token
from tests.sites import rules_file as limits_for_everyone


def run(page, containing):
    exec(sample(page, containing), names := {"__name__": "sample"})
    return SimpleNamespace(**names)


def apply(text):
    return applying.apply(rules_file.read(BytesIO(text.encode())))


@pytest.fixture
def post(rf, clock):
    def send(view, count, **data):
        requests = [rf.post("/", data) for _ in range(count)]
        for request in requests:
            request.user, request._dont_enforce_csrf_checks = AnonymousUser(), True
        return [view(request).status_code for request in requests]

    return send


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_sample_runs_and_every_link_leads_somewhere(starter, page):
    for code in samples(page):
        if "LOGGING =" in code:  # it would close pytest's handlers, so test_alerts.py runs it with more care
            continue
        if code.startswith("# settings.py"):
            changed = {
                "INSTALLED_APPS": [],
                "MIDDLEWARE": project.MIDDLEWARE[:-1],
                "REST_FRAMEWORK": deepcopy(project.REST_FRAMEWORK),
            }
            exec(code, changed)
            del changed["__builtins__"]
            changed["RATELIMIT_PLANS"] = project.RATELIMIT_PLANS | changed.get("RATELIMIT_PLANS", {})
            del changed["INSTALLED_APPS"]
            with override_settings(**changed):
                assert not [message for message in checks.run_checks() if message.is_serious()]
        elif not code.startswith("# urls.py"):  # test_tutorial.py adds that to a project's own
            names = run(page, code)
            getattr(names, "stop", lambda: None)()
            quota_threshold.disconnect(getattr(names, "warn", print))
            for receiver in ("mail_about", "post_to_chat"):
                violation_started.disconnect(getattr(names, receiver, print))
    for rules in samples(page, "toml"):
        assert apply(rules)
    for target, _, anchor in re.findall(r"\]\(([^)#]+)(#([^)]+))?\)", page.read_text()):
        assert (page.parent / target).exists()
        headings = (
            re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE) if anchor else [""]
        )
        assert anchor in [re.sub("['?]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_names_every_setting_and_function():
    text = (ROOT / "docs/reference.md").read_text()
    names = [name for name in django_ratelimit_plans.__all__ if not name.startswith("a")]
    assert not [name for name in [*conf._READERS, *names] if f"`{name}" not in text]


def test_the_webhook_is_exempt(starter, client):
    apply(sample("docs/subscriptions.md", "endpoints.billing", "toml"))
    assert 429 not in statuses(client, "/api/billing/webhook/", 35)
    assert 429 in statuses(client, "/api/other/", 35)


def test_a_customer_who_is_out_of_tokens_keeps_the_rest_of_the_api(starter, client):
    apply(sample("docs/billing.md", "100k", "toml"))
    client.get("/api/plain/?charge=100000")
    assert [client.get(path).status_code for path in ("/api/complete/", "/api/plain/")] == [429, 200]


def test_the_readme_names_every_starter_rule(starter):
    rows = re.findall(
        r"^\| `(\w+)` \| [^|]+ \| (.+) \| (.+) \|$", (ROOT / "README.md").read_text(), re.MULTILINE
    )
    named = {
        (plan, name, parse_rate(rate.replace(" a ", "/")))
        for plan, *rates in rows
        for name, rate in zip(["requests", "monthly"], rates, strict=True)
    }
    assert named == {(row.plan.slug, row.name, parse_rate(row.rate)) for row in Limit.objects.all()}


def test_the_starter_rules_keep_nothing_for_an_address(starter, client, django_assert_num_queries):
    client.get("/api/plain/")
    with django_assert_num_queries(0):
        assert client.get("/api/plain/", REMOTE_ADDR="192.0.2.1")["RateLimit-Policy"] == "30;w=60"
    writer.stop()
    assert not UsageLine.objects.exists()


def test_the_quota_warning(sam, caplog):
    names = run("docs/billing.md", "def warn")
    limit("5/month")
    passed(with_token(sam), "/api/drf/", 4)
    quota_threshold.disconnect(names.warn)
    assert "has used 80% of requests" in caplog.text


def test_the_organisation_resolver(starter, sam, rf, configure):
    apply(sample("docs/recipes.md", "[plans.team]", "toml"))
    configure(SUBJECT=run("docs/recipes.md", "def organisation").organisation)
    request = rf.get("/")
    request.user, sam.organisation = sam, SimpleNamespace(pk=7, plan="team", name="Example")
    assert ratelimit(ok)(request)["RateLimit-Policy"] == "200;w=60, 1000;w=60"


def test_pacing(starter, clock):
    geocode, start = run("docs/recipes.md", "def geocode").geocode, clock.now()
    for _ in range(11):
        geocode("Seoul")
    assert (clock.now() - start).total_seconds() == 1


@pytest.fixture(params=["django", "drf", "ninja"])
def chat(request, starter, sam, settings, clock):
    """Asks a model for so many tokens, through the recipe's view or one like it."""
    apply(sample("docs/recipes.md", "endpoints.large", "toml"))
    recipe, api = run("docs/recipes.md", "def chat"), NinjaAPI(urls_namespace="chat")

    def view(request):
        body = json.loads(request.body)
        return recipe.MODELS[body["model"]](request, body["model"], body["prompt"])

    api.post("/")(view)
    views = {"django": recipe.chat, "drf": api_view(["POST"])(view)}
    route = path("api/chat/", views.get(request.param) or api.urls)
    settings.ROOT_URLCONF = type("Urls", (), {"urlpatterns": [route]})
    client = with_token(sam) if request.param == "drf" else logged_in(sam)
    return lambda model, tokens=1: client.post(
        "/api/chat/", {"model": model, "prompt": "word " * tokens}, content_type="application/json"
    )


def test_spending_one_models_requests_leaves_the_others(chat, sam):
    responses = [chat("large") for _ in range(6)] + [chat("small")]
    assert [each.status_code for each in responses] == [200] * 5 + [429, 200]
    assert responses[5].json()["limit_name"] == "large-requests"
    assert [each["RateLimit"].rpartition(",")[0] for each in responses] == [
        *(f"limit=5, remaining={left}" for left in (4, 3, 2, 1, 0, 0)),
        "limit=20, remaining=19",
    ]
    assert {each.name: each.used for each in usage(sam)}["monthly"] == 6


def test_spending_one_models_tokens_leaves_the_others(chat, sam):
    responses = [chat("large", 3500), chat("large", 3500), chat("large"), chat("small", 3500)]
    assert [each.status_code for each in responses] == [200, 200, 429, 200]
    assert responses[2].json()["limit_name"] == "large-tokens"
    assert responses[2]["RateLimit"].startswith("limit=10000, remaining=3000")
    listed = [{*each["RateLimit-Policy"].split(", ")} & {"10000;w=60", "100000;w=60"} for each in responses]
    assert listed == [{"10000;w=60"}] * 3 + [{"100000;w=60"}]
    used = {each.name: each.used for each in usage(sam)}
    assert (used["large-requests"], used["large-tokens"], used["small-tokens"]) == (2, 7000, 3500)


@pytest.mark.parametrize("chat", ["django"], indirect=True)
@pytest.mark.parametrize("model", ["LARGE", "default", None, ["large"]])
def test_an_unknown_model_is_turned_away_with_the_plans_headers(chat, model):
    response = chat(model)
    assert (response.status_code, response["RateLimit"]) == (400, "limit=60, remaining=59, reset=60")


def test_the_decorated_views(db, post):
    assert post(run("README.md", "def contact").contact, 6)[4:] == [200, 429]
    assert post(run("docs/migrating.md", "def vote").vote, 6)[4:] == [200, 429]
    guarded = run("docs/login.md", "def sign_up")
    assert post(guarded.sign_up, 11)[9:] == [200, 429]
    assert post(guarded.ResetView.as_view(success_url="/"), 4, email="a@example.com") == [302, 302, 302, 429]


@pytest.fixture
def recipes(sam, settings, clock):
    views = run("docs/login.md", "def enter_code")
    routes = [path("change/", views.ChangeView.as_view(success_url="/")), path("code/", views.enter_code)]
    settings.ROOT_URLCONF = type("Urls", (), {"urlpatterns": [*routes, *project_urls]})
    page = ("django.template.loaders.locmem.Loader", {"registration/code.html": "{{ form }}"})
    options = {
        **project.TEMPLATES[0]["OPTIONS"],
        "loaders": [page, "django.template.loaders.app_directories.Loader"],
    }
    settings.TEMPLATES = [{"BACKEND": project.TEMPLATES[0]["BACKEND"], "OPTIONS": options}]
    return logged_in(sam)


def test_the_password_change_recipe(recipes):
    def change(old):
        return recipes.post(
            "/change/", {"old_password": old, "new_password1": "right", "new_password2": "right"}
        )

    assert [change("right").status_code for _ in range(6)] == [302] * 6
    assert [change("wrong").status_code for _ in range(30)] == [200] * 5 + [429] * 25


def test_the_one_time_code_recipe(recipes, sam, settings):
    settings.OTP_TOTP_THROTTLE_FACTOR = 0  # or its own throttle would answer first
    device = TOTPDevice.objects.create(user=sam, name="phone")

    def enter(code):
        return recipes.post("/code/", {"otp_device": device.persistent_id, "otp_token": code}).status_code

    assert enter(totp(device.bin_key)) == 302
    assert [enter("wrong") for _ in range(30)] == [200] * 5 + [429] * 25


@pytest.mark.parametrize(
    ("name", "url", "allowed"),
    [
        ("bad-tokens", "/api/private/", 20),
        ("scanners", "/wp-login.php", 60),
        ("ignores-429", "/api/plain/", 330),
    ],
)
def test_the_ban_recipes(starter, client, clock, name, url, allowed):
    apply(sample("docs/bans.md", f'"{name}"', "toml"))
    assert statuses(client, url, allowed + 1).index(403) == allowed
    assert not apply(rules_file.export())


def test_watching_leads_to_a_limit(db, clock, admin_client):
    apply(sample("docs/traffic.md", '"watch"', "toml"))
    for number in range(20):
        assert passed(Client(REMOTE_ADDR=f"192.0.2.{number}"), "/api/plain/", 8) == 8
    page = f"limit/{Limit.objects.get().pk}"
    assert "Suggested: 12 a minute" in submit(admin_client, f"{page}/change/", _continue="").text
    submit(admin_client, f"{page}/change/", rate="12/m")
    admin_client.post(f"{ADMIN}/{page}/enforce/")
    assert passed(Client(), "/api/plain/", 15) == 12


def test_asking_for_an_estimate(starter, sam, clock):
    share_refused = run("docs/traffic.md", "def share_refused").share_refused
    assert share_refused(50) is None
    passed(logged_in(sam), "/api/plain/", 100)
    assert share_refused(50) == 0.5


def test_shedding_keeps_places_for_paying_customers(starter, store, sam, clock):
    apply(sample("docs/recipes.md", '"capacity"', "toml"))
    set_plan(sam, "pro")
    running = []  # a stream holds its place until it is closed
    for client, places in ((Client(), 10), (logged_in(sam), 6)):
        running += [client.get("/api/plain/?stream=1") for _ in range(places)]
        assert client.get("/api/plain/").status_code == 503
    assert {response.status_code for response in running} == {200}
    for response in running:
        response.getvalue()
    assert Client().get("/api/plain/").status_code == 200


def test_the_testing_page(db):
    suite = unittest.defaultTestLoader.loadTestsFromTestCase(
        run("docs/testing.md", "ReportTests").ReportTests
    )
    assert suite.countTestCases() == 2
    for case in suite:
        django_ratelimit_plans.testing.reset()
        getattr(case, case._testMethodName)()


def test_loading_a_rules_file_in_tests(db, settings, tmp_path, client, clock):
    (tmp_path / "rules.toml").write_text((ROOT / "django_ratelimit_plans/rules/starter.toml").read_text())
    settings.BASE_DIR = tmp_path
    case = run("docs/testing.md", "PlanTests").PlanTests()
    case.client = client
    with pytest.raises(AssertionError):
        case.test_anonymous_callers_get_thirty_a_minute()
    case.setUpTestData()
    case.test_anonymous_callers_get_thirty_a_minute()


def test_the_client_retries_once_at_the_advertised_time(start_site):
    rules = limits_for_everyone({"name": "requests", "rate": "1/2s", "algorithm": "fixed_window"})
    site = start_site(rules=rules, RATELIMIT_PLANS={"SINGLE_PROCESS": True})
    http = run("docs/clients.md", "urllib3").http
    responses = [http.request("GET", f"{site.url}/api/plain/") for _ in range(2)]
    assert [(r.status, [past.status for past in r.retries.history]) for r in responses] == [
        (200, []),
        (200, [429]),
    ]


def test_the_client_gets_the_429_of_a_spent_quota_without_waiting(start_site, monkeypatch):
    site = start_site(rules=limits_for_everyone({"name": "daily", "rate": "1/d"}))
    http = run("docs/clients.md", "urllib3").http
    monkeypatch.setattr("urllib3.Retry.sleep", lambda *arguments: pytest.fail("It waited."))
    assert [http.request("GET", f"{site.url}/api/plain/").status for _ in range(2)] == [200, 429]
