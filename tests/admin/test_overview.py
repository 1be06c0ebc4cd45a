import pytest
from django.test import Client

from tests.shortcuts import ADMIN, limit, passed, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")


def text_of(client, page, **query):
    response = client.get(f"{ADMIN}/{page}", query, follow=True)
    assert response.status_code == 200
    return " ".join(response.text.split())


def test_an_empty_install_offers_the_starter_rules(admin_client):
    assert "Add the starter rules" in text_of(admin_client, "overview/")
    table = admin_client.post(f"{ADMIN}/overview/start/", follow=True).text
    assert all(words in table for words in ("60 a minute", "10,000 a month", "unlimited"))
    assert "Add the starter rules" not in text_of(admin_client, "overview/")


@pytest.mark.parametrize(("span", "enforced"), [("hour", 3), ("day", 7), ("month", 11)])
def test_the_overview_adds_up_its_range(admin_client, sam, clock, span, enforced):
    limit("0/m")
    limit("0/m", "trial", mode="shadow")
    for calls, pause in ((4, 2 * 86_400), (4, 7200), (3, 0)):
        passed(with_token(sam), "/api/drf/", calls)
        clock.advance(pause)
    shown = admin_client.get(f"{ADMIN}/overview/", {"range": span}).context
    assert (shown["enforced"], shown["shadow"]) == (enforced, enforced)
    assert [(row["name"], row["enforced"]) for row in shown["subjects"]] == [("sam", enforced)]


def test_the_overview_lists_locks_and_customers_near_their_quota(admin_client, sam):
    limit("5/month")
    passed(with_token(sam), "/api/drf/", 4)
    for _ in range(5):
        Client().post("/password/", {"username": "sam", "password": "wrong"})
    page = text_of(admin_client, "overview/")
    assert ">80%<" in page
    assert "Username and address" in page
