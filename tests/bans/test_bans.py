from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ValidationError
from django.core.management import CommandError
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils.formats import date_format

from django_ratelimit_plans import block, stores, unblock
from django_ratelimit_plans.bans import banning as bans
from django_ratelimit_plans.bans.gate import ActiveBans, live_bans
from django_ratelimit_plans.core.subjects import Subject
from django_ratelimit_plans.insights.explain import explain
from django_ratelimit_plans.models import AccessRule, Ban, BanRule, Violation
from django_ratelimit_plans.rules import cache
from django_ratelimit_plans.rules.cache import rule_cache
from django_ratelimit_plans.signals import banned
from tests.shortcuts import ADMIN, command, edit, endpoint, limit, logged_in, statuses, with_token

pytestmark = pytest.mark.usefixtures("db", "clock")
BAD = {"Authorization": "Token no"}


def rule(on="401", rate="3/m", **fields):
    return BanRule.objects.create(**{"name": "bad-tokens", "on": on, "rate": rate, **fields})


def guess(count, ip="192.0.2.1", path="/api/private/"):
    return statuses(Client(), path, count, headers=BAD, REMOTE_ADDR=ip)


def visit(path="/free/", ip="192.0.2.1", client=None):
    return (client or Client()).get(path, REMOTE_ADDR=ip)


def test_the_third_starts_a_ban_that_ends_by_itself(store, clock):
    rule(rate="3/h")
    assert guess(5) == [401] * 3 + [403] * 2
    assert guess(1, "192.0.2.2") == [401]
    clock.advance(599)
    assert (visit().json()["error"], visit()["Retry-After"]) == ("blocked", "1")
    clock.advance(1)
    assert guess(4) == [401] * 3 + [403]


@pytest.mark.parametrize(
    "url", ["/api/private/", "/api/own-throttle/", "/ninja/sync/", "/api/plain/", "/none/"]
)
def test_a_banned_address_has_no_token_looked_up(starter, url, clock):
    rule()
    guess(3)
    clock.advance(1)
    with CaptureQueriesContext(connection) as queries:
        assert guess(1, path=url) == [403]
    assert not [query for query in queries if "authtoken" in query["sql"] or "auth_user" in query["sql"]]


def test_under_asgi(async_client):
    rule()
    get = async_to_sync(async_client.get)
    assert [get("/api/private/", headers=BAD).status_code for _ in range(4)] == [401] * 3 + [403]
    assert get("/free/async/").status_code == 403


def test_only_its_endpoint_counts():
    rule("404", endpoint=endpoint())
    assert statuses(Client(), "/none/", 4) == [404] * 4
    assert statuses(Client(), "/api/none/", 4) == [404] * 3 + [403]


def test_a_redirect_to_the_slash_is_no_404():
    rule("404")
    assert statuses(Client(), "/free", 4) == [301] * 4


def test_a_401_that_a_limit_turns_into_a_429_still_counts():
    rule()
    limit("1/m")
    assert guess(4) == [401, 429, 429, 403]


def test_its_own_403_does_not_count(clock):
    rule("4xx", "3/h", duration="1m")
    guess(9)
    clock.advance(60)
    assert guess(4) == [401] * 3 + [403]


def test_a_customer_is_banned_at_every_address(store, sam, admin_user):
    rule("429", per="subject")
    limit("1/m")
    assert statuses(with_token(sam), "/api/drf/", 5) == [200, 429, 429, 429, 403]
    assert visit("/api/drf/", client=with_token(sam)).status_code == 403
    assert visit(client=logged_in(sam)).status_code == 403
    assert with_token(admin_user).get("/api/drf/").status_code == 200


def test_callers_with_no_address_are_not_banned_as_one():
    """Behind a Unix socket, that would be everyone."""
    rule()
    assert guess(4, ip="") == [401] * 4
    assert guess(4) == [401] * 3 + [403]


def test_an_allow_rule_is_never_banned():
    rule()
    guess(3)
    AccessRule.objects.create(action="allow", network="192.0.2.0/24")
    assert guess(4) == guess(4, "192.0.2.2") == [401] * 4
    assert Ban.objects.count() == 1


def test_staff_in_the_admin_are_never_banned(admin_client):
    rule("401, 404")
    assert statuses(admin_client, "/admin/none/", 4) == [404] * 4
    guess(3, "127.0.0.1")
    assert [admin_client.get(url).status_code for url in ("/admin/", "/free/")] == [200, 403]
    assert Client().get("/admin/login/").status_code == 200


def test_it_is_logged_and_signalled_once(store):
    heard = []

    def listen(subject, rule, **kwargs):
        heard.append((subject.id, rule))

    rule()
    banned.connect(listen)
    guess(5)
    banned.disconnect(listen)
    assert heard == [("ip:192.0.2.1", "bad-tokens")]
    assert Violation.objects.values_list("limit_name", "subject", "count").get() == (
        "ban:bad-tokens",
        "ip:192.0.2.1",
        2,
    )


def test_a_shadow_rule_bans_nobody_until_it_is_enforced(store, admin_client):
    shadow = rule(mode="shadow")
    assert guess(5) + guess(2, "192.0.2.2") == [401] * 7
    report = admin_client.get(f"{ADMIN}/banrule/{shadow.pk}/shadow/").text
    assert ("192.0.2.1" in report, "192.0.2.2" in report) == (True, False)
    admin_client.post(f"{ADMIN}/banrule/{shadow.pk}/enforce/")
    assert guess(4) == [401] * 3 + [403]


@pytest.mark.parametrize("end", [lambda row: edit(row, mode="off"), BanRule.delete])
def test_a_rules_bans_end_with_it(end):
    row = rule()
    guess(3)
    end(row)
    assert visit().status_code == 200
    assert not live_bans()


@pytest.mark.parametrize(
    "page",
    [
        "overview/",
        "ban/",
        "ban/?q=192.0.2.1",
        "customer/192.0.2.1/change/",
        "explain/?path=/&subject=192.0.2.1",
    ],
)
def test_each_page_shows_it_and_one_click_lifts_it(store, admin_client, page):
    rule()
    guess(3)
    lift = f"{ADMIN}/ban/{Ban.objects.get().pk}/lift/"
    text = admin_client.get(f"{ADMIN}/{page}").text
    assert "bad-tokens" in text
    assert date_format(Ban.objects.get().expires_at, "DATETIME_FORMAT") in text
    assert lift in text
    admin_client.post(lift)
    assert guess(4) == [401] * 3 + [403]


def test_explain_names_the_rule():
    rule()
    guess(3)
    assert (
        "“bad-tokens” has banned 192.0.2.1 until"
        in explain("GET", "/api/drf/", Subject("ip:192.0.2.1")).answer
    )


def test_another_worker_hears_of_bans_and_lifts_without_reloading_the_rules(store, clock, monkeypatch):
    rule(rate="1/m")
    other, book = ActiveBans(), rule_cache.rulebook()
    other.poll(0)
    if stores.store_kind() != "memory":  # there the rules are read at every poll
        monkeypatch.setattr(cache, "load_rulebook", lambda *_: pytest.fail("It reloaded."))
    for number in range(120):
        guess(1, f"192.0.2.{number}")
    clock.advance(1)
    other.poll(1)
    assert len(other) == 120
    unblock("192.0.2.0")
    clock.advance(1)
    other.poll(2)
    assert not other.find(book.ban_rules, "ip:192.0.2.0", 0)
    assert len(other) == 119


def stored_ban(pk, row, subject, expires_at):
    return Ban.objects.create(pk=pk, rule=row, subject=subject, expires_at=expires_at)


def test_another_worker_hears_of_a_ban_that_commits_after_a_later_one(clock):
    row, other, tomorrow = rule(), ActiveBans(), clock.now() + timedelta(days=1)
    stored_ban(2, row, "ip:192.0.2.2", tomorrow)
    other.read()
    stored_ban(1, row, "ip:192.0.2.1", tomorrow)
    other.read()
    assert len(other) == 2


def test_the_end_of_an_old_ban_leaves_a_later_one_on_the_same_address(clock):
    rule(rate="1/m")
    guess(1)
    old = Ban.objects.get()
    clock.advance(600)
    assert guess(2) == [401, 403]
    bans.lift([old])
    assert visit().status_code == 403


def test_a_response_that_matches_no_rule_costs_no_call(redis):
    rule()
    guess(3, "192.0.2.2")
    assert redis.commands_during(visit) == []
    assert redis.commands_during(lambda: guess(1)) == ["EVALSHA"]


def test_bans_hold_and_spread_while_redis_is_down(own_redis, clock):
    rule()
    other = ActiveBans()
    other.poll(0)
    own_redis.kill()
    assert guess(4) == [401] * 3 + [403]
    clock.advance(1)
    other.poll(1)
    assert len(other) == 1


def test_past_the_most_bans_the_oldest_go(monkeypatch, caplog):
    monkeypatch.setattr(bans, "MAX_BANS", 3)
    rule(rate="1/m")
    for number in range(4):
        guess(1, f"192.0.2.{number}")
    assert [visit(ip=f"192.0.2.{number}").status_code for number in range(4)] == [200, 403, 403, 403]
    assert "the oldest 1 have been lifted" in caplog.text
    assert guess(2, "192.0.2.0") == [401, 403]


def test_a_rule_that_is_turned_on_again_starts_afresh(store, clock):
    row = rule()
    guess(3)
    edit(row, mode="off")
    edit(row, mode="enforce")
    clock.advance(6)
    assert guess(5) == [401] * 4 + [403]  # the first finds the old ban's flag, and takes it down


def test_the_resolver_is_not_run_for_a_banned_address(configure):
    rule()
    guess(3)
    block("org:1")
    AccessRule.objects.create(action="allow", subject="org:2")
    configure(SUBJECT=lambda request: pytest.fail("It might look up a key."))
    assert [visit(url).status_code for url in ("/api/plain/", "/api/drf/")] == [403, 403]


@pytest.mark.parametrize(
    ("field", "value"),
    [("on", "4o1"), ("on", ","), ("on", ""), ("rate", "0/m"), ("rate", "5/month"), ("duration", "x")],
)
def test_a_bad_rule_is_refused(field, value):
    with pytest.raises(ValidationError) as caught:
        rule(**{field: value})
    assert list(caught.value.message_dict) == [field]


@pytest.mark.parametrize("target", ["192.0.2.1", "ip:192.0.2.1", "192.0.2.0/24", " 192.0.2.9/24 "])
def test_block_and_unblock(target):
    block(target, reason="Scraping")
    block(target)
    assert (visit().status_code, visit(ip="198.51.100.1").status_code) == (403, 200)
    assert AccessRule.objects.get().reason == "Scraping"
    assert unblock(target) == 1
    assert visit().status_code == 200


def test_a_block_that_expires_says_when_and_shortens_no_other(sam, clock):
    block(sam, expires_at=clock.now() + timedelta(hours=1))
    assert visit(client=logged_in(sam))["Retry-After"] == "3600"
    block(sam)
    block(sam, expires_at=clock.now() + timedelta(hours=1))
    assert "Retry-After" not in visit(client=logged_in(sam))


@pytest.mark.parametrize("text", ["sam", "192.0.2", "192.0.2.0/33", ""])
def test_block_refuses_what_names_nobody(text):
    with pytest.raises(ValueError, match=r"address|network|id"):
        block(text)


def test_the_commands(sam):
    assert command("block", "sam", "--reason", "Abuse") == f"Blocked user:{sam.pk}.\n"
    assert command("block", "192.0.2.0/24") == "Blocked 192.0.2.0/24.\n"
    assert "still blocked" in command("unblock", "192.0.2.1")
    assert command("unblock", "192.0.2.0/24") == command("unblock", "sam") == "Blocks and bans lifted: 1.\n"
    with pytest.raises(CommandError, match="in the past"):
        command("block", "sam", "--expires-at", "2001-01-01")
