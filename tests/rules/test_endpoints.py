import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_ratelimit_plans.models import Endpoint
from django_ratelimit_plans.rules.endpoints import Matcher
from tests.shortcuts import endpoint, limit, passed, statuses

pytestmark = pytest.mark.usefixtures("db", "clock")


@pytest.mark.parametrize(
    "covering", [{"paths": "/api/drf/"}, {"paths": "/api/drf"}, {"paths": "", "views": "drf"}]
)
def test_every_spelling_of_a_view_shares_a_counter(client, covering):
    limit("3/m", on=endpoint("search", methods="get", **covering))
    sent = [
        client.get("/api/drf/?x=1"),
        client.head("/api/drf/"),
        client.get("/api/drf.json"),
        client.get("/api/drf/"),
    ]
    assert [response.status_code for response in sent] == [200, 200, 200, 429]
    assert client.post("/api/drf/").status_code == 200


def test_a_language_prefix_is_the_same_endpoint(client):
    limit("2/m", on=endpoint("search", "/search/"))
    assert [client.get(f"/{code}/search/").status_code for code in ("en", "ko", "de")] == [200, 200, 429]


def test_a_request_belongs_to_every_endpoint_that_matches(client):
    limit("3/m")
    limit("1/m", "items", on=endpoint("items", "*/items/*"))
    assert [passed(client, path, 5) for path in ("/api/items/1/", "/api/plain/", "/free/")] == [1, 2, 5]


def test_a_redirect_to_the_slash_is_not_charged_and_a_dead_end_is(client):
    limit("2/m")
    assert statuses(client, "/api/plain", 3) == [301] * 3
    assert statuses(client, "/api/nowhere/", 3) == [404, 404, 429]


@given(st.text())
def test_any_path_under_a_glob_matches_it(rest):
    matcher = Matcher([Endpoint(slug="api", paths="/api/*"), Endpoint(slug="other", paths="/b/*a*a*a*c")])
    assert matcher.match("GET", f"/api/{rest}") == {"api"}


PIECES = st.sampled_from(["/", "/", "/", "api", "items", "7", "en", ".json", "export"])
paths = st.lists(PIECES, max_size=6).map("".join)
globs = st.lists(PIECES | st.just("*"), max_size=6).map(lambda pieces: "/" + "".join(pieces))


@settings(max_examples=250)
@given(st.sampled_from(["", "api/", "api/items/", "en/api/"]), st.data(), st.lists(paths, max_size=9))
def test_matching_by_route_agrees_with_matching_each_path(directory, data, rests):
    nearby = globs | globs.map(lambda glob: f"/{directory}{glob[1:]}")
    drawn = data.draw(st.lists(nearby, min_size=1, max_size=4))
    matcher = Matcher([Endpoint(slug=glob, paths=glob) for glob in drawn])
    by_route = matcher.match_route("GET", f"{directory}<path:rest>", "", ())
    for path in (f"/{directory}{rest}" for rest in rests):
        if by_route and by_route.applies_to.match(path):
            assert by_route.slugs == matcher.match("GET", path, suffix="json")


def test_a_new_id_in_the_url_is_not_matched_afresh_unless_a_glob_may_name_it(client, monkeypatch):
    limit("99/m")
    limit("0/m", "seven", on=endpoint("seven", "/api/items/7/"))
    endpoint("list", "/api/items/")
    matched, match = [], Matcher.match
    monkeypatch.setattr(
        Matcher, "match", lambda self, *arguments: matched.append(arguments[1]) or match(self, *arguments)
    )
    assert [client.get(f"/api/items/{pk}/").status_code for pk in (6, 7, 8)] == [200, 429, 200]
    assert matched == ["/api/items/7/"]
