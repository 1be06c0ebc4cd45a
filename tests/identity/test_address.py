import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_ratelimit_plans.identity import requests
from tests.shortcuts import limit, passed

PROXY = ["10.0.0.0/8"]


def client_of(peer, forwarded="", **meta):
    return requests.client_of({"REMOTE_ADDR": peer, "HTTP_X_FORWARDED_FOR": forwarded, **meta}).id


@pytest.mark.parametrize(
    ("proxies", "peer", "forwarded", "expected"),
    [
        ([], "192.0.2.1", "1.2.3.4", "192.0.2.1"),
        (PROXY, "192.0.2.1", "1.2.3.4", "192.0.2.1"),
        (PROXY, "10.0.0.1", "1.2.3.4, 203.0.113.7", "203.0.113.7"),
        (PROXY, "10.0.0.1", "1.2.3.4, 203.0.113.7, 10.0.0.2", "203.0.113.7"),
        (PROXY, "10.0.0.1", "203.0.113.7:50001", "203.0.113.7"),
        (PROXY, "10.0.0.1", "[2001:db8::1]:443", "2001:db8::/64"),
        (PROXY, "10.0.0.1", "1.2.3.4, unknown", "10.0.0.1"),
        (PROXY, "::ffff:10.0.0.1", "203.0.113.7", "203.0.113.7"),
        ([], "", "203.0.113.7", "unknown"),
        (["unix"], "", "1.2.3.4, 203.0.113.7", "203.0.113.7"),
        ([], "::ffff:192.0.2.1", "", "192.0.2.1"),
        ([], "::ffff:198.51.100.2", "", "198.51.100.2"),
        ([], "2001:db8:0:1::1", "", "2001:db8:0:1::/64"),
        ([], "2001:db8:0:1::2", "", "2001:db8:0:1::/64"),
        ([], "64:ff9b::c000:201", "", "192.0.2.1"),
        ([], "64:ff9b::c633:6402", "", "198.51.100.2"),
        ([], "64:ff9b:1::c633:6402", "", "64:ff9b:1::c633:6402"),
        ([], "2001:0:4136:e378:8000:63bf:3fff:fdd2", "", "192.0.2.45"),
        (1, "198.51.100.9", "1.2.3.4, 203.0.113.7", "203.0.113.7"),
        (2, "198.51.100.9", "1.2.3.4, 203.0.113.7, 198.51.100.8", "203.0.113.7"),
    ],
)
def test_the_clients_address(configure, proxies, peer, forwarded, expected):
    configure(TRUSTED_PROXIES=proxies)
    assert client_of(peer, forwarded) == f"ip:{expected}"


@pytest.mark.parametrize("hint", ["SECURE_PROXY_SSL_HEADER", "USE_X_FORWARDED_HOST"])
def test_what_django_was_told_of_a_proxy_trusts_nobody(settings, hint):
    setattr(settings, hint, ("HTTP_X_FORWARDED_PROTO", "https"))
    assert client_of("10.0.0.1", "203.0.113.7") == "ip:10.0.0.1"


def test_a_cdn_header_counts_only_from_the_cdn(configure):
    configure(TRUSTED_PROXIES=PROXY, CLIENT_IP_HEADER="CF-Connecting-IP")
    assert client_of("192.0.2.1", HTTP_CF_CONNECTING_IP="1.2.3.4") == "ip:192.0.2.1"
    assert client_of("10.0.0.1", HTTP_CF_CONNECTING_IP="1.2.3.4") == "ip:1.2.3.4"


def test_the_prefix_is_a_setting(configure):
    configure(IPV6_PREFIX=48)
    assert client_of("2001:db8:0:1::1") == client_of("2001:db8:0:2::1")


def test_an_unconfigured_proxy_is_logged_once_with_the_fix(caplog):
    requests._warn_of_proxy.cache_clear()
    for _ in range(3):
        client_of("10.0.0.1", "203.0.113.7")
    assert ["TRUSTED_PROXIES" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(("proxies", "appended"), [([], ""), (["127.0.0.1"], ", 203.0.113.7")])
def test_made_up_headers_share_one_counter(db, client, configure, proxies, appended):
    configure(TRUSTED_PROXIES=proxies)
    limit("3/m")
    assert (
        sum(passed(client, "/api/plain/", 1, HTTP_X_FORWARDED_FOR=f"1.1.1.{n}{appended}") for n in range(9))
        == 3
    )


@given(st.text() | st.text("0123456789abcdef:.[]%, "))
def test_nothing_that_a_client_types_picks_its_counter(configure, typed):
    configure(TRUSTED_PROXIES=PROXY)
    assert client_of("10.0.0.1", f"{typed}, 203.0.113.7") == "ip:203.0.113.7"
    assert client_of("10.0.0.1", typed).startswith("ip:")
