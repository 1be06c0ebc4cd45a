import pytest

from django_ratelimit_plans.identity.users import as_subject
from django_ratelimit_plans.insights.explain import explain
from tests.shortcuts import ADMIN, endpoint, limit, logged_in, passed

pytestmark = pytest.mark.usefixtures("db", "clock")


@pytest.mark.parametrize("url", ["/ninja/sync/", "/ninja/async/"])
def test_a_throttled_ninja_route_is_in_the_default_endpoint_whatever_its_path(sam, client, url):
    limit("1/m")
    client.get(url, headers={"X-Name": "sam"})
    found = explain("GET", url, as_subject(sam))
    assert found.endpoints == ["default"]
    assert (
        found.answer == "429 from “requests”: " + client.get(url, headers={"X-Name": "sam"}).json()["message"]
    )


def test_without_the_middleware_a_plain_view_is_not_limited(sam, settings):
    limit("0/m")
    assert explain("GET", "/api/plain/", as_subject(sam)).answer.startswith("429")
    settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    found = explain("GET", "/api/plain/", as_subject(sam))
    assert found.answer == "Allowed."
    assert found.notes == ["RateLimitMiddleware is not installed, so nothing limits this view."]


@pytest.mark.parametrize(
    ("url", "passing"),
    [("/api/wrapped/", 3), ("/api/page/", 3), ("/api/things/", 2), ("/drf/", 2), ("/ninja/decorated/", 2)],
)
def test_it_finds_a_decorator_wherever_it_sits(sam, settings, url, passing):
    settings.ROOT_URLCONF = "tests.insights.site"
    client = logged_in(sam)
    assert passed(client, url, passing - 1) == passing - 1
    assert explain("GET", url, as_subject(sam)).answer == "Allowed."
    assert passed(client, url, 2) == 1
    assert explain("GET", url, as_subject(sam)).answer.startswith("429")


def test_a_decorator_on_a_class_is_listed_once(sam, settings):
    settings.ROOT_URLCONF = "tests.insights.site"
    assert [line.rule.name for line in explain("GET", "/api/page/", as_subject(sam)).applied] == ["Page"]


@pytest.mark.parametrize(
    ("url", "words", "names"),
    [
        ("/api/opted-out/", "limits do not apply here", ["for-everyone"]),
        ("/api/own-throttle/", "own", ["for-everyone", "requests"]),
    ],
)
def test_it_and_the_endpoints_page_say_what_a_views_throttles_change(sam, admin_client, url, words, names):
    limit("3/m", of="free", on=(only := endpoint(paths=url)))
    limit("4/m", "for-everyone")
    found = explain("GET", url, as_subject(sam))
    assert [line.rule.name for line in found.applied] == names
    assert words in found.notes[0]
    assert (
        words in admin_client.get(f"{ADMIN}/endpoint/{only.pk}/change/").text.partition("rl-routes")[2][:300]
    )


@pytest.mark.parametrize(("rate", "status"), [("3/m", 200), ("0/m", 429)])
def test_an_outer_decorators_cost_does_not_reach_an_inner_decorators_endpoint(sam, settings, rate, status):
    settings.ROOT_URLCONF = "tests.insights.site"
    limit(rate, on=endpoint("extra", ""), counts="cost")
    found = explain("GET", "/three-steps/", as_subject(sam))
    assert logged_in(sam).get("/three-steps/").status_code == status
    assert found.answer.startswith("Allowed." if status == 200 else "429")
