"""A ban rule's max_duration."""

import pytest
from django.core.exceptions import ValidationError

from django_ratelimit_plans import Subject, unblock
from django_ratelimit_plans.bans import banning
from django_ratelimit_plans.bans.gate import active_bans
from django_ratelimit_plans.core.text import digest
from django_ratelimit_plans.models import Ban, BanRule, RuleChange
from django_ratelimit_plans.rules.parsing import parse_ban_rule
from tests.admin.helpers import is_asking, submit, words
from tests.shortcuts import ADMIN, command, edit, last_revision

from .test_bans import guess, rule, visit

pytestmark = pytest.mark.usefixtures("db", "clock")
DAY = 86_400


@pytest.fixture
def serve_ban(clock):
    """Earns a ban, waits until `pause` seconds after its end, and returns how many minutes it lasted."""

    def serve(pause=0, ip="192.0.2.1"):
        assert guess(4, ip) == [401] * 3 + [403]
        seconds = int(visit(ip=ip)["Retry-After"])
        clock.advance(seconds - 1)
        assert visit(ip=ip).status_code == 403
        clock.advance(1 + pause)
        return seconds / 60

    return serve


def test_each_ban_lasts_twice_as_long_up_to_the_maximum(store, serve_ban):
    rule(max_duration="1h")
    assert [serve_ban() for _ in range(5)] == [10, 20, 40, 60, 60]
    assert serve_ban(ip="192.0.2.2") == 10


def test_without_a_maximum_all_are_equal(serve_ban):
    rule()
    assert [serve_ban(), serve_ban()] == [10, 10]


def test_more_than_a_day_without_a_ban_starts_afresh(serve_ban):
    rule(max_duration="1h")
    assert [serve_ban(pause=DAY), serve_ban(pause=DAY + 1), serve_ban()] == [10, 20, 10]


def test_neither_pruning_nor_a_flush_of_redis_shortens_the_next_ban(redis, serve_ban):
    rule(max_duration="1d")
    for minutes in (10, 20, 40, 80):
        assert serve_ban(pause=DAY) == minutes
        command("prune")
        redis.client.flushall()
    assert Ban.objects.count() == 1


def test_a_ban_that_was_lifted_makes_the_next_no_longer(serve_ban):
    rule(max_duration="1h")
    serve_ban()
    guess(3)
    unblock("192.0.2.1")
    assert [serve_ban(), serve_ban()] == [10, 20]


def test_another_rules_ban_makes_it_no_longer(serve_ban):
    first = rule(name="first")
    serve_ban()
    first.delete()
    rule(max_duration="1h")
    assert serve_ban() == 10


def test_a_ban_that_two_workers_start_at_once_is_not_doubled():
    parsed = parse_ban_rule(rule(max_duration="1h"))
    for _ in range(2):
        banning._start(None, parsed, Subject("ip:192.0.2.1"))
    assert list(Ban.objects.values_list("duration", flat=True)) == [600_000] * 2


def test_a_worker_that_starts_late_in_a_long_ban_refuses_too(serve_ban, clock):
    rule(max_duration="1h")
    serve_ban()
    guess(3)
    clock.advance(19 * 60)
    active_bans.clear()
    assert visit()["Retry-After"] == "60"


def test_a_shadow_rule_starts_no_ban_during_a_long_one(clock):
    rule(max_duration="1h", mode="shadow")
    for _ in range(4):  # at 0, 10, 20 and 30 minutes
        assert guess(3) == [401] * 3
        clock.advance(600)
    assert [ban.duration / 60_000 for ban in Ban.objects.order_by("pk")] == [10, 20, 40]


def test_bans_in_shadow_make_no_real_one_longer(serve_ban, clock):
    row = rule(max_duration="1h", mode="shadow")
    guess(3)
    clock.advance(600)
    edit(row, mode="enforce")
    assert [serve_ban(), serve_ban()] == [10, 20]


def test_a_shadow_rule_keeps_its_report_until_it_gets_a_maximum():
    row = rule(mode="shadow")
    as_released = f"ban {row.pk} {digest(None, '401', 3, 60, 'ip', '10m', size=6)}"
    assert parse_ban_rule(row).shadow_id == as_released
    edit(row, max_duration="1h")
    assert parse_ban_rule(row).shadow_id != as_released


@pytest.mark.parametrize(("text", "error"), [("599s", "cannot be shorter"), ("long", "is not a duration")])
def test_a_bad_maximum_is_refused(text, error):
    with pytest.raises(ValidationError, match=f"max_duration.*{error}"):
        rule(max_duration=text)
    rule(max_duration="600s")


@pytest.mark.parametrize(
    ("old", "new", "asks"), [("", "2h", True), ("1h", "2h", True), ("3h", "2h", False), ("1h", "", False)]
)
def test_the_admin_asks_before_it_saves_a_longer_maximum(admin_client, old, new, asks):
    row = rule(max_duration=old)
    response = submit(admin_client, f"banrule/{row.pk}/change/", max_duration=new)
    assert is_asking(response) == ("Repeats double it, up to 2 hours." in words(response)) == asks
    assert BanRule.objects.get().max_duration == (old if asks else new)


def test_the_list_shows_the_range(admin_client):
    rule(max_duration="2h")
    assert "10 minutes \N{EN DASH} 2 hours" in words(admin_client.get(f"{ADMIN}/banrule/"))


def test_it_is_exported_and_applied(tmp_path):
    row = rule(max_duration="2h")
    (tmp_path / "rules.toml").write_text(command("export"))
    edit(row, max_duration="")
    assert "max_duration" not in command("export")
    command("apply", tmp_path / "rules.toml")
    assert BanRule.objects.get().max_duration == "2h"


def test_it_is_recorded_and_undone_after_a_revision_that_lacks_the_field():
    row = rule()
    for change in RuleChange.objects.filter(kind="ban_rules"):
        del change.after["max_duration"]
        change.save()
    edit(row, max_duration="2h")
    assert "Longest duration: (empty) → 2 hours" in command("revisions")
    command("undo", last_revision())
    assert BanRule.objects.get().max_duration == ""
