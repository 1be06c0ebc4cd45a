"""`tags`, breakdown(), and a statement's breakdown."""

import csv
from datetime import date, timedelta
from io import StringIO
from unittest.mock import patch

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.core.management import CommandError
from django.db import connection, transaction
from django.http import HttpResponse
from django.test.utils import CaptureQueriesContext

from django_ratelimit_plans import (
    Subject,
    abreakdown,
    breakdown,
    charge,
    forget,
    history,
    ratelimit,
    reserve,
    set_subscription,
    statements,
    testing,
)
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import Statement, UsageGroup
from django_ratelimit_plans.quotas import batches
from tests.migrating import APP, migrate_to
from tests.shortcuts import command, edit, limit, logged_in, passed, send

from .helpers import ME, at, go_to, quota, total

LARGE, SMALL = {"model": "large"}, {"model": "small"}


@pytest.fixture(autouse=True)
def clock(db):
    with testing.clock(at("2027-03-15 12:00")) as frozen:
        yield frozen


@pytest.fixture
def tokens(clock):
    return limit("1000/month", "tokens", mode="soft", counts="charges", refund_on="5xx")


def table(rows):
    return [(*row.group.values(), row.used) for row in rows]


def by(*names, who=ME, name="tokens", **dates):
    """The breakdown, which must be the same before and after the usage is written."""
    before = table(breakdown(who, name, names, **dates))
    writer.stop()
    assert table(breakdown(who, name, names, **dates)) == before
    return before


def export(options):
    text = command("export-usage", "--from", "2027-03-01", "--to", "2027-04-30", *options.split())
    return list(csv.reader(StringIO(text)))


def test_usage_is_added_up_by_any_of_its_tags_and_by_day(store, tokens, clock):
    charge(ME, "tokens", 100, tags={"model": "large", "region": "eu"})
    charge(ME, "tokens", 20, tags=SMALL)
    charge(ME, "tokens", 3)
    charge("org:2", "tokens", 9, tags=LARGE)
    assert by("model") == [("large", 100), ("small", 20), (None, 3)]
    charge(ME, "tokens", 1, tags={"region": "eu", "model": "large"})
    clock.advance(86_400)
    charge(ME, "tokens", 500, tags=SMALL)
    first, second = date(2027, 3, 15), date(2027, 3, 16)
    assert by("region", "day") == [("eu", first, 101), (None, first, 23), (None, second, 500)]
    assert by("model", start=second) == [("small", 500)]
    assert by("colour", end=first) == [(None, 124)]
    (row,) = async_to_sync(abreakdown)(ME, "tokens", "day", start=second)
    assert (row.group, row.used) == ({"day": second}, 500)


def test_tags_change_no_limit_and_no_bill(store, tokens):
    for tags in (LARGE, SMALL, None):
        charge(ME, "tokens", 400, tags=tags)
    assert (quota().used, quota().overage, total("overage")) == (1200, 200, 200)


def test_a_reservation_counts_for_what_it_is_settled_at(store, tokens, clock):
    with reserve(ME, "tokens", 400, tags=LARGE) as reservation:
        assert by("model") == []
        clock.advance(86_400)
        reservation.settle(150)
    assert list(reserve(ME, "tokens", 400, tags=SMALL).stream(["abc"])) == ["abc"]
    assert by("model", "day") == [("large", date(2027, 3, 15), 150), ("small", date(2027, 3, 16), 3)]


def test_a_refund_comes_off_its_own_tags(store, tokens):
    @ratelimit(group="default")
    def view(request):
        charge(request, "tokens", 70, tags=LARGE)
        writer.stop()
        charge(request, "tokens", 5, tags=SMALL)
        return HttpResponse(status=int(request.GET["status"]))

    for status in (200, 500):
        send(view, path=f"/?status={status}")
    assert by("model", who="ip:127.0.0.1") == [("large", 70), ("small", 5)]


def test_a_charge_with_a_reference_keeps_its_tags_even_if_its_callback_never_runs(store, tokens):
    assert charge(ME, "tokens", 10, reference="a", tags=LARGE)
    assert not charge(ME, "tokens", 10, reference="a", tags=SMALL)
    with transaction.atomic():
        charge(ME, "tokens", 7, reference="b", tags=SMALL)
        connection.run_on_commit.clear()
    assert by("model") == [("large", 10), ("small", 7)]


def test_a_killed_workers_journal_has_the_tags(redis, tokens, clock):
    with patch.object(batches.batches, "write", return_value={}):
        charge(ME, "tokens", 10, tags=LARGE)
        writer.stop()
    batches.batches.reset()
    clock.advance(60)
    command("prune")
    assert list(UsageGroup.objects.values_list("group", "used")) == [('{"model":"large"}', 10)]


@pytest.fixture
def members(configure):
    configure(SUBJECT="tests.project.hooks.organisation")
    limit("100/month", "calls")
    limit("50/month", "share", per="user")
    return [User.objects.create_user(name, last_name="1") for name in ("ann", "bob")]


def test_an_organisations_usage_is_split_by_member(store, tokens, members):
    ann, bob = (f"user:{each.pk}" for each in members)
    for user, count in zip(members, (3, 2), strict=True):
        passed(logged_in(user), "/api/plain/", count)
    charge(members[1], "tokens", 40, tags=LARGE)
    charge(Subject(ME, "free"), "tokens", 2, tags=LARGE)
    assert by("member", name="calls") == [(ann, 3), (bob, 2)]
    assert by("member", "model") == [(bob, "large", 40), (None, "large", 2)]
    assert by("member", who=members[0], name="share") == [(None, 3)]


def test_forgetting_an_organisation_removes_its_members_and_keeps_the_tags(tokens, members):
    charge(members[0], "tokens", 40, tags=LARGE)
    writer.stop()
    charge(members[1], "tokens", 2, tags=LARGE)  # this is still in its batch
    forget(ME)
    writer.stop()
    assert by("member", "model") == [(None, "large", 42)]


def test_forgetting_a_member_removes_them_alone(tokens, members):
    for member in members:
        charge(member, "tokens", 40, tags=LARGE)
    writer.stop()
    charge(members[0], "tokens", 2, tags=LARGE)
    forget(members[0])
    writer.stop()
    assert by("member", "model") == [(None, "large", 42), (f"user:{members[1].pk}", "large", 40)]


def test_past_the_most_combinations_of_a_day_the_rest_are_other(tokens, clock):
    for number in range(1002):
        charge(ME, "tokens", 1, tags={"job": number})
        if number == 500:
            writer.stop()
    charge(ME, "tokens", 4, tags={"job": 0})
    assert by("job")[:2] == [("0", 5), ("(other)", 2)]
    assert UsageGroup.objects.count() == 1001
    clock.advance(86_400)
    charge(ME, "tokens", 9, tags={"job": "next"})
    assert by("job")[0] == ("next", 9)


def test_a_batch_holds_only_so_many_groups(tokens, monkeypatch):
    monkeypatch.setattr(batches, "MAX_COUNTERS", 6)
    charge(ME, "tokens", 1)  # a worker's first usage is written at once
    for number in range(9):
        charge(ME, "tokens", 1, tags={"job": number})
    assert by("job")[0] == ("(other)", 3)


@pytest.mark.parametrize(
    "text", ["Large", "large ", '"]\\{}[', "모델\u3000👩\u200d💻", "=1+1", "<b>", "x" * 100]
)
def test_a_tag_stays_text(store, tokens, text):
    name = text.strip()[:40]
    charge(ME, "tokens", 5, tags={name: text})
    charge(ME, "tokens", 1, tags={name: "large"})
    assert by(name) == [(text, 5), ("large", 1)]


def test_a_value_that_is_none_or_empty_is_no_tag(tokens):
    for value in (None, ""):
        charge(ME, "tokens", 5, tags={"model": value})
    assert by("model") == [(None, 10)]
    assert not UsageGroup.objects.exists()


@pytest.mark.parametrize(
    ("tags", "error"),
    [
        (dict.fromkeys("abcde", "x"), "at most 4 tags"),
        ({"model": "x" * 101}, "'model' must be one line of at most 100"),
        ({"model": "a\nb"}, "one line"),
        ({"model": "\ud800"}, "one line"),
        ({"model": ["large"]}, "one line"),
        ({"x" * 41: "a"}, "1 to 40 characters"),
        ({"a,b": "a"}, "no comma"),
        ({7: "a"}, "A tag's name"),
        ({"day": "monday"}, "cannot be called 'day'"),
        ({"member": "ann"}, "cannot be called 'member'"),
        (["large"], "is a dict"),
    ],
)
@pytest.mark.parametrize("function", [charge, reserve])
def test_bad_tags_are_refused_and_nothing_is_charged(tokens, function, tags, error):
    with pytest.raises(ValueError, match=error):
        function(ME, "tokens", 5, tags=tags)
    assert quota().used == 0


@pytest.mark.parametrize(
    ("name", "names", "error"),
    [
        ("tokens", [], "`by` is"),
        ("tokens", None, "`by` is"),
        ("tokens", "a,b", "comma"),
        ("tkns", "a", "tkns"),
    ],
)
def test_a_bad_question_is_refused(tokens, name, names, error):
    with pytest.raises(ValueError, match=error):
        breakdown(ME, name, names)


def test_tags_on_a_limit_that_keeps_no_usage_are_warned_of(caplog):
    limit("100/m", "bursts", counts="charges")
    charge(ME, "bursts", 5, tags=LARGE)
    assert "tags for the limit 'bursts', which is no quota" in caplog.text


def test_usage_without_a_group_touches_no_table_of_groups(tokens):
    def queries(tags):
        charge(ME, "tokens", 5, tags=tags)
        with CaptureQueriesContext(connection) as captured:
            batches.batches.write(dict(batches.batches.pending))
        batches.batches.pending.clear()
        return [each for each in captured if "usagegroup" in each["sql"]]

    assert not queries(None)
    assert queries(LARGE)


def test_statements_share_the_day_of_an_anchor(tokens, clock):
    set_subscription(ME, None, anchor=at("2027-02-15 13:00"))
    charge(ME, "tokens", 10, tags=LARGE)
    go_to(clock, "2027-03-15 14:00")
    charge(ME, "tokens", 3, tags=LARGE)
    charge(ME, "tokens", 1)
    go_to(clock, "2027-05-01")
    first, second = statements()
    assert table(first.breakdown("model")) == [("large", 10)]
    day = date(2027, 3, 15)
    assert table(async_to_sync(second.abreakdown)(["model", "day"])) == [("large", day, 3), (None, day, 1)]


def test_late_usage_changes_no_statements_breakdown(tokens, clock):
    charge(ME, "tokens", 10, tags=LARGE)
    late = [
        reserve(ME, "tokens", 5, lease=90 * 86_400, tags=tags).__enter__() for tags in (LARGE, SMALL, None)
    ]
    go_to(clock, "2027-04-02")
    (march,) = statements()
    for reservation in late:
        reservation.settle(5)
    go_to(clock, "2027-05-02")
    list(statements())
    assert table(march.breakdown(["day", "model"])) == [(date(2027, 3, 15), "large", 10)]
    assert by("model")[0] == ("large", 15)
    assert export("--by period --breakdown model")[1:] == [
        [ME, "tokens", "2027-03-01", "2027-03-31", "large", "10", ""]
    ]


def test_a_breakdown_follows_a_rename_and_is_pruned_with_history(tokens, clock):
    charge(ME, "tokens", 10, tags=LARGE)
    edit(tokens, name="units")
    assert by("model", name="units") == [("large", 10)]
    clock.advance(timedelta(days=440))
    (march,) = statements()
    command("prune")
    assert not list(history())
    assert not UsageGroup.objects.exists()
    assert table(march.breakdown("day")) == [(date(2027, 3, 15), 10)]
    with pytest.raises(ValueError, match="kept for 400 days"):
        march.breakdown("model")


def test_a_statement_from_before_breakdowns_has_one_row(tokens, clock):
    charge(ME, "tokens", 10)
    go_to(clock, "2027-04-02")
    (march,) = statements()
    Statement.objects.update(lines=None)
    assert table(march.breakdown(["day", "model"])) == [(None, None, 10)]


def test_the_export_has_a_column_for_each_name(tokens, clock):
    charge(ME, "tokens", 10, tags={"=used": "=1+1"})
    charge(ME, "tokens", 1)
    clock.advance(86_400)
    charge(ME, "tokens", 10, tags={"=used": "=1+1"})
    assert export("--breakdown =used,member") == [
        ["subject", "name", "day", "tag:=used", "member", "used", "customer"],
        [ME, "tokens", "2027-03-15", "'=1+1", "", "10", ""],
        [ME, "tokens", "2027-03-15", "", "", "1", ""],
        [ME, "tokens", "2027-03-16", "'=1+1", "", "10", ""],
    ]
    assert [row[4:6] for row in export("--by period --breakdown =used")[1:]] == [["'=1+1", "20"], ["", "1"]]
    with pytest.raises(CommandError, match="export by day"):
        export("--breakdown day")


@pytest.mark.slow
def test_an_upgrade_keeps_members_requests_where_they_are_the_quotas_usage(tokens):
    limit("100/month", "calls")
    charge(ME, "calls", 5)
    charge(ME, "tokens", 900)
    writer.stop()
    counts = migrate_to("0019_deleted_login_rules").get_model(APP, "MemberUsage").objects
    for member, requests in {"user:1": 3, "user:2": 2}.items():
        counts.create(subject=ME, day=date(2027, 3, 15), member=member, requests=requests)
    migrate_to()
    assert by("member", name="calls") == [("user:1", 3), ("user:2", 2)]
    assert by("member") == [(None, 900)]
