"""Billing goes by a limit's key, so a new name changes none of its rows."""

import json
from unittest.mock import Mock

import pytest
from django.db import OperationalError

from django_ratelimit_plans import (
    charge,
    grant,
    history,
    ratelimit,
    reserve,
    set_overage_cap,
    set_override,
    statements,
    testing,
)
from django_ratelimit_plans.core.errors import StoreError
from django_ratelimit_plans.db.writer import writer
from django_ratelimit_plans.models import CreditGrant, Limit, OverageCap, Statement, UsageAccount, UsageLine
from django_ratelimit_plans.quotas.ledger import stale_terms
from django_ratelimit_plans.quotas.ledger.writing import add_journal
from django_ratelimit_plans.rules import cache, loading, names
from django_ratelimit_plans.rules.cache import RuleCache, rule_cache
from tests.shortcuts import command, edit, last_revision, limit

from ..quotas.helpers import ME, at, go_to, quota


@pytest.fixture(autouse=True)
def clock(store, monkeypatch):
    monkeypatch.setattr("django_ratelimit_plans.limiter.rule._named_rules", {})
    with testing.clock(at("2027-03-15 12:00")) as frozen:
        yield frozen


def sold(name):
    row = limit("100/month", name, mode="soft", counts="charges")
    charge(ME, name, 130)
    writer.stop()
    return row


def days():
    return [(row.name, row.used, row.overage) for row in history(ME)]


def test_a_rename_writes_no_row_of_billing_and_all_of_them_follow(clock):
    row = sold("tokens")
    grant(ME, "tokens", 7)
    set_overage_cap(ME, "tokens", 40)
    go_to(clock, "2027-04-02")
    list(statements())
    tables = [model.objects.values() for model in (UsageAccount, CreditGrant, OverageCap, Statement)]
    before = [list(rows.all()) for rows in tables]
    edit(row, name="words")
    assert [list(rows.all()) for rows in tables] == before
    assert (quota(name="words").credits, quota(name="words").max_overage) == (7, 40)
    assert [each.name for each in statements()] == [row.name for row in history(ME, "words")] == ["words"]


def rename_elsewhere(row, name):
    """As another process would. This one hears of it at its next poll."""
    own_state, rule_cache.__dict__ = vars(rule_cache), vars(RuleCache())
    edit(row, name=name)
    rule_cache.__dict__ = own_state


def test_a_rename_while_the_rules_are_being_read_misfiles_no_usage(monkeypatch, clock):
    row, read = sold("tokens"), loading._read

    def read_and_rename(model):
        rows = read(model)
        if model is Limit:
            monkeypatch.setattr(loading, "_read", read)
            rename_elsewhere(row, "words")
        return rows

    monkeypatch.setattr(loading, "_read", read_and_rename)
    clock.advance(60)
    charge(ME, "tokens", 23)
    clock.advance(2)
    assert days() == [("words", 153, 53)]


@pytest.mark.parametrize("way", ["charge", "reserve"])
def test_a_new_name_can_be_charged_at_once_in_another_process(clock, way):
    rename_elsewhere(sold("tokens"), "words")
    if way == "charge":
        charge(ME, "words", 23)
    else:
        with reserve(ME, "words", 23):
            pass
    clock.advance(2)
    assert days() == [("words", 153, 53)]


def test_a_new_name_can_be_charged_while_another_thread_is_reloading_the_rules(monkeypatch, clock):
    load = cache.load_rulebook

    def charge_and_load(previous):
        monkeypatch.setattr(cache, "load_rulebook", load)
        charge(ME, "words", 23)
        return load(previous)

    rename_elsewhere(sold("tokens"), "words")
    monkeypatch.setattr(cache, "load_rulebook", charge_and_load)
    rule_cache.poll_now()
    clock.advance(2)
    assert days() == [("words", 153, 53)]


def test_requests_that_charge_a_limit_which_is_off_ask_for_news_only_once(monkeypatch, rf, store):
    limit("100/month", "tokens", counts="charges", mode="off")
    rule_cache.rulebook()
    monkeypatch.setattr(store, "changes_since", poll := Mock(wraps=store.changes_since))
    for _ in range(5):
        charge(rf.get("/"), "tokens", 1)
    assert poll.call_count == 1


def test_a_limit_that_is_made_in_bulk_under_a_former_name_has_its_own_history(clock):
    row = sold("tokens")
    edit(row, name="words")
    Limit.objects.bulk_create([Limit(name="tokens", rate="9/month", counts="charges", endpoint=row.endpoint)])
    clock.advance(61)
    assert stale_terms._rules_before(0)[0].keys == rule_cache.rulebook().keys
    charge(ME, "tokens", 7)
    assert days() == [("tokens", 7, 0), ("words", 130, 30)]


@pytest.mark.parametrize("query", ["read_version", "load_rulebook"])
def test_a_referenced_charge_raises_if_its_new_name_cannot_be_read(monkeypatch, rf, query):
    rename_elsewhere(sold("tokens"), "words")
    monkeypatch.setattr(cache, query, Mock(side_effect=OperationalError))
    with pytest.raises(OperationalError, match="nothing has been charged"):
        charge(rf.get("/"), "words", 23, reference="a")


@pytest.fixture
def unannounced_rename(monkeypatch, store):
    row = sold("tokens")
    monkeypatch.setattr(type(store), "publish_change", Mock(side_effect=StoreError))
    rename_elsewhere(row, "words")


def test_a_task_finds_a_new_name_that_the_store_could_not_announce(unannounced_rename):
    charge(ME, "words", 23)
    assert days() == [("words", 153, 53)]


def test_a_view_finds_a_new_name_that_the_store_could_not_announce(unannounced_rename, rf):
    charge(rf.get("/"), "words", 23)
    assert quota("ip:127.0.0.1", name="words").used == 23


def test_a_grant_finds_a_new_name_that_the_store_could_not_announce(unannounced_rename):
    grant(ME, "words", 5)
    assert quota(name="words").credits == 5


def test_an_override_follows_a_rename_that_the_store_could_not_announce(unannounced_rename, clock):
    set_override(ME, "tokens", "1000/month")
    clock.advance(61)
    assert quota(name="words").limit == 1000


def test_an_override_and_a_cap_follow_a_rename_that_another_process_has_just_made(clock):
    row = sold("tokens")
    rename_elsewhere(row, "words")
    set_override(ME, "tokens", "1000/month")
    rename_elsewhere(row, "units")
    set_overage_cap(ME, "words", 5)
    clock.advance(2)
    assert (quota(name="units").limit, quota(name="units").max_overage) == (1000, 5)


@pytest.mark.parametrize("in_view", [True, False], ids=["view", "task"])
@pytest.mark.parametrize("way", ["charge", "reserve"])
def test_usage_is_billed_if_a_rename_arrives_while_its_name_is_looked_up(monkeypatch, rf, way, in_view):
    row, evaluate = limit("100/month", "tokens", counts="charges"), names.evaluate

    def rename_and_evaluate(*arguments):
        monkeypatch.setattr(names, "evaluate", evaluate)
        edit(row, name="words")
        return evaluate(*arguments)

    monkeypatch.setattr(names, "evaluate", rename_and_evaluate)
    who = rf.get("/") if in_view else ME
    if way == "charge":
        charge(who, "tokens", 23)
    else:
        with reserve(who, "tokens", 23):
            pass
    assert [(day.name, day.used) for day in history()] == [("words", 23)]


@pytest.mark.parametrize("name", ["calls", "words"])
def test_a_new_limit_carries_on_from_a_deleted_one_of_its_name(name):
    row = sold("tokens")
    edit(row, name=name)
    row.delete()
    assert days() == [(name, 130, 30)]
    sold(name)
    assert days() == [(name, 260, 160)]


def test_a_decorator_that_takes_a_former_name_has_its_own_history_and_credits():
    edit(sold("tokens"), name="words")
    ratelimit("1000/day", name="tokens", key="subject", algorithm="quota")
    charge(ME, "tokens", 7)
    grant(ME, "tokens", 5)
    assert days() == [("tokens", 7, 0), ("words", 130, 30)]
    assert (quota().credits, quota(name="words").credits) == (5, 0)
    limit("1000/day", "tokens", algorithm="quota", counts="charges")
    assert (quota().credits, days()[0]) == (5, ("tokens", 7, 0))


def test_a_journal_of_format_2_joins_the_account_of_a_renamed_limit(clock):
    edit(sold("tokens"), name="words")
    line = UsageLine.objects.get()
    key = f"{{{line.account.tag}}}{line.counter}o"
    add_journal("old-1", {json.dumps([key, str(line.day), 0, 0, ME, "words", 0, "overage"]): 5})
    clock.advance(40 * 86_400)
    assert [(each.name, each.overage) for each in statements()] == [("words", 35)]


def test_a_limit_that_takes_the_name_of_a_deleted_one_joins_its_history():
    sold("words").delete()
    edit(sold("tokens"), name="words")
    assert days() == [("words", 260, 60)]


def test_a_new_limit_with_a_former_name_has_its_own_history():
    edit(sold("tokens"), name="words")
    sold("tokens")
    assert days() == [("tokens", 130, 30), ("words", 130, 30)]


def test_credits_leave_with_a_limit_whose_name_a_decorator_keeps_and_come_back():
    ratelimit("5/m", name="tokens")
    row = sold("tokens")
    grant(ME, "tokens", 7)
    edit(row, name="words")
    assert (days(), quota(name="words").credits) == ([("words", 130, 30)], 7)
    command("undo", last_revision())
    assert (days(), quota().credits) == ([("tokens", 130, 30)], 7)


@pytest.mark.parametrize("way", ["undoing the rename", "joining the renamed limit to another"])
def test_a_decorators_credits_outlast_the_limit_that_had_its_name(way):
    edit(row := sold("tokens"), name="words")
    rename = last_revision()
    ratelimit("1000/day", name="tokens", key="subject", algorithm="quota")
    grant(ME, "tokens", 5)
    if way == "undoing the rename":
        command("undo", rename)
    else:
        row.delete()
        edit(sold("calls"), name="words")
    assert quota().credits == 5
