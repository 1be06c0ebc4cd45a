"""Whatever the text, a parser gives a value or our own error. test_rates.py does the same for rates."""

from contextlib import suppress

import pytest
from django.core.exceptions import ValidationError
from hypothesis import given
from hypothesis import strategies as st

from django_ratelimit_plans.admin.insights.overview import address_report
from django_ratelimit_plans.core.addresses import parse_address
from django_ratelimit_plans.core.errors import RuleError
from django_ratelimit_plans.core.keys import KINDS, normalise_key
from django_ratelimit_plans.core.specs import parse_statuses
from django_ratelimit_plans.identity.keys import parse_key
from django_ratelimit_plans.identity.requests import client_of
from django_ratelimit_plans.models import Endpoint
from django_ratelimit_plans.rules.endpoints import Matcher


def text_from(*pieces):
    """Any text, or text near enough to the syntax to get past its first test."""
    anything = st.characters(exclude_categories=())
    return st.text(anything) | st.lists(st.sampled_from(pieces) | anything, max_size=8).map("".join)


@given(text_from(*KINDS, "+", ":", " ", "X-Team", "İ"))
def test_keys(text):
    try:
        key = parse_key(text)
    except RuleError as error:
        assert "is not a key" in str(error)  # noqa: PT017 (some texts are valid)
    else:
        assert normalise_key(key.text) == key.text


@given(text_from("404", "5xx", "2XX", "4", "x", ",", " ", "\n", "٤"))
def test_statuses(text):
    with suppress(RuleError):
        assert parse_statuses(text) <= set(range(100, 600))


@given(text_from("/", "/api", "*", "?", "[", "]", "!", "-", "\\", "%2F", "<pk>", "\n", " ", ","), st.text())
def test_paths(db, text, path):
    endpoint = Endpoint(slug="a", paths=text)
    try:
        endpoint.clean()
    except ValidationError as error:
        assert list(error.message_dict) == ["paths"]  # noqa: PT017 (some texts are valid)
    else:
        matcher = Matcher([endpoint])
        assert matcher.match("GET", path) <= {"a"}
        matcher.match_route("GET", path, "", ())


ADDRESSES = text_from("10.0.0.1", "::", "64:ff9b", "2001:0", "ffff", ":", ".", "[", "]", "%", ",", " ", "80")


@given(ADDRESSES)
def test_addresses(text):
    address = parse_address(text)
    assert address is None or parse_address(str(address)) == address


@pytest.mark.parametrize("proxies", [None, [], 3, ["10.0.0.0/8", "unix"]])
@given(peer=ADDRESSES, forwarded=ADDRESSES)
def test_forwarded_addresses(settings, proxies, peer, forwarded):
    settings.RATELIMIT_PLANS = {} if proxies is None else {"TRUSTED_PROXIES": proxies}
    meta = {"REMOTE_ADDR": peer, "HTTP_X_FORWARDED_FOR": forwarded}
    assert client_of(meta).address in map(parse_address, [peer, *forwarded.split(",")])
    assert address_report(meta).client.isprintable()
