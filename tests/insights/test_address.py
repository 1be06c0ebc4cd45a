import json

import pytest

from django_ratelimit_plans.admin.insights.overview import address_report
from tests.shortcuts import ADMIN


def report(peer, forwarded="", **meta):
    return address_report(
        {"REMOTE_ADDR": peer, **({"HTTP_X_FORWARDED_FOR": forwarded} if forwarded else meta)}
    )


@pytest.mark.parametrize(
    ("proxies", "peer", "forwarded", "wanted"),
    [
        ([], "10.0.0.1", "203.0.113.7", ["10.0.0.1"]),
        ([], "", "203.0.113.7", ["unix"]),
        ([], "127.0.0.1", "1.2.3.4, 203.0.113.7, 10.0.0.2", ["127.0.0.1", "10.0.0.2"]),
        (["10.0.0.0/8"], "10.0.0.1", "203.0.113.7, 198.51.100.9", ["10.0.0.0/8", "198.51.100.9"]),
        (1, "10.0.0.1", "203.0.113.7, 10.0.0.2", 2),
    ],
)
def test_the_line_to_paste_finds_the_client(configure, proxies, peer, forwarded, wanted):
    configure(TRUSTED_PROXIES=proxies)
    pasted = json.loads("{" + report(peer, forwarded).line_to_paste.rstrip(",") + "}")
    assert pasted == {"TRUSTED_PROXIES": wanted}
    configure(**pasted)
    assert report(peer, forwarded).client == "203.0.113.7"


def test_a_direct_connection_has_no_problem():
    assert report("203.0.113.7") == ("203.0.113.7", "It is the address of the connection.", "", "")


def test_a_proxy_that_sends_another_header():
    assert "CLIENT_IP_HEADER" in report("10.0.0.1", HTTP_X_REAL_IP="203.0.113.7").problem


def test_the_overview_reads_the_request_that_loaded_it(admin_client, settings):
    def page():
        return admin_client.get(f"{ADMIN}/overview/", headers={"X-Forwarded-For": "203.0.113.7"}).text

    assert "&quot;TRUSTED_PROXIES&quot;: [&quot;127.0.0.1&quot;]" in page()
    settings.RATELIMIT_PLANS = {**settings.RATELIMIT_PLANS, "TRUSTED_PROXIES": ["127.0.0.1"]}
    assert "<code>203.0.113.7</code>" in page()
    assert "which you have set as trusted" in page()
    assert "TRUSTED_PROXIES" not in page()


def test_a_web_server_that_has_read_the_header_is_no_problem():
    assert not report("203.0.113.7", "203.0.113.7").problem
