"""Every change to the rules is kept, and can be put back."""

import random
from contextlib import suppress

import pytest
from django.core.exceptions import ValidationError
from django.core.management import CommandError
from django.db import transaction
from django.db.models import ProtectedError

from django_ratelimit_plans import (
    charge,
    estimate,
    forget,
    grant,
    history,
    reserve,
    set_override,
    set_plan,
    usage,
)
from django_ratelimit_plans.models import BanRule, Endpoint, Limit, LoginRule, Override, Plan, Revision
from tests.shortcuts import command, edit, endpoint, last_revision, limit, passed, plan, seeds

pytestmark = pytest.mark.usefixtures("db", "clock")
ME = "org:1"


def newest():
    return command("revisions").splitlines()[0]


def apply(tmp_path, text, *options):
    (file := tmp_path / "rules.toml").write_text(text)
    return command("apply", file, *options)


def standing(name):
    return next((each.used, each.credits, each.limit) for each in usage(ME) if each.name == name)


@pytest.fixture
def tokens(db, clock):
    """Of 100 and 50 credits, 120 are used."""
    row = limit("100/month", "tokens", counts="charges", message="Buy more.")
    grant(ME, "tokens", 50)
    charge(ME, "tokens", 120)
    return row


def test_a_change_is_listed_with_its_old_and_new_values():
    row = limit("60/m", of="free")
    edit(row, rate="60/d", mode="shadow")
    assert newest().endswith(
        "by the site's code: Limit “requests” (Free) was changed. "
        "Rate: 60 a minute → 60 a day; Mode: Enforce → Watch only"
    )
    row.delete()
    assert (
        "Limit “requests” (Free) was deleted. Endpoint: default; Rate: 60 a day; Mode: Watch only" in newest()
    )
    numbers = [int(line.split()[0]) for line in command("revisions").splitlines()]
    assert numbers == list(range(len(numbers), 0, -1))


def test_an_edit_that_changes_nothing_or_is_rolled_back_makes_none(tmp_path):
    row, number = limit("60/m"), last_revision()
    row.save()
    assert apply(tmp_path, command("export"), "--prune") == "No changes.\n"
    apply(tmp_path, "[plans.gold]", "--dry-run")
    with transaction.atomic():
        edit(row, rate="1/m")
        transaction.set_rollback(True)
    assert last_revision() == number


def test_a_transaction_and_a_file_each_make_one(tmp_path, monkeypatch):
    number = last_revision()
    with transaction.atomic():
        limit("1/m", of="free")
        BanRule.objects.create(name="scanners", on="404", rate="9/m")
    assert last_revision() == number + 1
    monkeypatch.setenv("SUDO_USER", "deploy")
    apply(tmp_path, '[plans.gold]\n[[limits]]\nname = "requests"\nplan = "free"\nrate = "2/m"')
    assert newest().startswith(f"{number + 2} ")
    assert "deploy, by a command" in newest()
    assert "1 a minute → 2 a minute" in Revision.objects.latest("pk").impact[0]


def test_rules_from_before_the_record_and_an_update_are_kept_apart_from_the_next_save():
    row = LoginRule.objects.get(per="ip")
    edit(row, rate="30/m")
    LoginRule.objects.filter(per="username").update(rate="7/h")
    edit(row, rate="40/m")
    assert [each.source for each in Revision.objects.order_by("pk")] == ["found", "code", "found", "code"]
    command("restore", 1)
    assert list(LoginRule.objects.values_list("rate", flat=True)) == ["5/m", "20/m", "50/h"]
    with pytest.raises(CommandError, match="where the record begins"):
        command("undo", 1)


@pytest.mark.parametrize("number", [0, -1, 999, 10**30])
def test_a_number_that_is_not_there(number):
    with pytest.raises(CommandError, match="There is no change number"):
        command("restore", number)


def test_restoring_shows_its_impact_and_is_itself_a_revision():
    row, good = limit("60/m", of="free"), last_revision()
    edit(row, rate="600/m")
    preview = command("restore", good, "--dry-run")
    assert "requests, 600 a minute → 60 a minute" in preview
    assert (Limit.objects.get().rate, last_revision()) == ("600/m", good + 1)
    assert command("restore", good) == preview.replace("Dry run: nothing was changed.\n", "")
    assert f"going back to change {good}" in newest()
    assert command("restore", good) == "No changes.\n"
    command("undo", good + 2)
    assert Limit.objects.get().rate == "600/m"


def test_an_undo_keeps_later_changes_and_says_what_it_leaves():
    row = limit("60/m")
    edit(row, rate="6/m", message="Slow down.")
    wrong = last_revision()
    edit(row, message="Upgrade.", refund_on="5xx")
    assert "left as it is: Message." in command("undo", wrong)
    assert Limit.objects.values_list("rate", "message", "refund_on").get() == ("60/m", "Upgrade.", "5xx")


def test_an_undo_leaves_a_later_default_plan():
    _, pro, team = map(plan, ("free", "pro", "team"))
    edit(pro, default_for="authenticated")
    number = last_revision()
    edit(team, default_for="authenticated")
    with pytest.raises(CommandError, match="left as it is: Default for"):
        command("undo", number)
    assert Plan.objects.get(default_for="authenticated") == team


def test_a_deleted_limit_comes_back_with_its_usage_credits_and_traffic(store, tokens, client):
    rate = limit("500/m")
    passed(client, "/api/plain/", 120)
    edit(tokens, name="words")
    before = standing("words"), estimate("requests", 100), command("export")
    assert (before[0], before[1].refused) == ((120, 30, 100), 20)
    with transaction.atomic():
        tokens.delete()
        rate.delete()
    command("undo", last_revision())
    assert (standing("words"), estimate("requests", 100), command("export")) == before


def test_a_rename_is_undone_as_a_rename(store, tokens):
    set_override(ME, "tokens", "110/month")
    edit(tokens, name="words")
    renaming = last_revision()
    limit("5/month", "words", of="pro", counts="charges")
    command("undo", renaming)
    assert set(Limit.objects.values_list("name", flat=True)) == {"tokens"}
    assert standing("tokens") == (120, 30, 110)
    assert {row.name for row in history(ME)} == {"tokens"}


def test_two_limits_that_have_exchanged_their_names_get_them_back(tokens):
    other, good = limit("9/month", "images", counts="charges"), last_revision()
    charge(ME, "images", 2)
    for row, name in [(tokens, "spare"), (other, "tokens"), (tokens, "images")]:
        edit(row, name=name)
    command("restore", good)
    assert (standing("tokens"), standing("images")) == ((120, 30, 100), (2, 0, 9))


def test_code_keeps_working_under_every_earlier_name(tokens, client):
    for name in ("words", "units"):
        edit(tokens, name=name)
    assert client.get("/api/plain/?charge=1").status_code == 200
    with reserve(ME, "tokens", 3):
        charge(ME, "words", 4)
    grant(ME, "tokens", 10)
    set_override(ME, "words", "100/month")
    assert standing("units") == (127, 33, 100)
    assert Override.objects.get().name == "units"
    limit("5/month", "tokens", counts="charges")
    charge(ME, "tokens", 1)
    assert (standing("tokens")[0], standing("units")[0]) == (1, 127)


def test_a_view_goes_on_after_its_limit_is_deleted_but_not_with_a_name_that_never_was(tokens, rf, caplog):
    edit(tokens, name="once-there")
    tokens.delete()
    with reserve(rf.get("/"), "once-there", 5):
        pass
    assert "'once-there', which does not exist" in caplog.text
    with pytest.raises(ValueError, match="no limit named"), reserve(rf.get("/"), "never-there", 5):
        pass


def test_a_file_can_rename_a_limit_once(tokens, tmp_path):
    text = '[[limits]]\nname = "words"\nrenamed_from = "Tokens"\nrate = "200/month"\ncounts = "charges"'
    assert "rename limit tokens -> words" in apply(tmp_path, text, "--prune")
    assert standing("words") == (120, 30, 200)
    assert apply(tmp_path, text, "--prune") == "No changes.\n"
    with pytest.raises(CommandError, match="another new name"):
        apply(tmp_path, f"{text}\n{text.replace('words', 'units')}")


def test_a_file_can_rename_in_a_chain_but_not_in_a_circle(tokens, tmp_path):
    limit("9/month", "words", counts="charges")
    entry = '[[limits]]\nrenamed_from = "{}"\nname = "{}"\nrate = "100/month"\ncounts = "charges"\n'.format
    with pytest.raises(CommandError, match="exchange their names"):
        apply(tmp_path, entry("tokens", "words") + entry("words", "tokens"))
    for _ in range(2):
        apply(tmp_path, entry("tokens", "words") + entry("words", "units"))
        assert (standing("words"), standing("units")) == ((120, 30, 100), (0, 0, 100))


def test_a_file_cannot_rename_a_limit_to_one_that_is_there(tokens, tmp_path):
    limit("1/m")
    with pytest.raises(CommandError, match="so choose another name"):
        apply(tmp_path, '[[limits]]\nname = "requests"\nrenamed_from = "tokens"\nrate = "1/m"')


def test_what_cannot_be_put_back_says_why_and_changes_nothing():
    plan("pro")
    adding = last_revision()
    row = limit("1/m", of="pro")
    with pytest.raises(CommandError, match="has been put on this plan since"):
        command("undo", adding)
    row.delete()
    deleting = last_revision()
    limit("2/m", of="pro")
    set_plan(ME, "pro")
    before = command("export")
    with pytest.raises(CommandError, match="another has taken its place"):
        command("undo", deleting)
    with pytest.raises(CommandError, match="customers have it"):
        command("restore", adding - 1)
    assert command("export") == before


def test_a_deleted_members_name_leaves_the_record(sam):
    plan("pro")
    Revision.objects.update(author="sam")
    forget(sam)
    assert "sam" not in command("revisions")


def edit_at_random(dice):
    slugs, names = ["free", "pro", "team"], ["a", "b", "c"]
    plans, endpoints, limits = (list(model.objects.order_by("pk")) for model in (Plan, Endpoint, Limit))
    some_plan, some_limit = dice.choice(plans or [Plan(slug="free")]), limits and dice.choice(limits)
    modes = ["enforce", "shadow", "off"]
    edits = [
        lambda: Plan.objects.create(slug=dice.choice(slugs)),
        lambda: edit(some_plan, slug=dice.choice(slugs)),
        lambda: edit(some_plan, default_for=dice.choice(["anonymous", "authenticated"])),
        lambda: some_plan.pk and some_plan.delete(),
        lambda: endpoint(dice.choice(names)),
        lambda: edit(dice.choice(endpoints), slug=dice.choice(names)),
        lambda: dice.choice(endpoints[1:] or [some_limit or endpoint("z")]).delete(),
        lambda: edit(
            dice.choice(list(LoginRule.objects.all())),
            per=dice.choice(["ip", "username"]),
            mode=dice.choice(modes),
        ),
        *[
            lambda: Limit.objects.create(
                name=dice.choice(names),
                rate=f"{dice.randint(1, 9)}/month",
                endpoint=dice.choice(endpoints),
                plan=dice.choice([None, *plans]),
                mode=dice.choice(modes),
            )
        ]
        * 5,
    ]
    if some_limit:
        edits += [
            lambda: edit(some_limit, name=dice.choice([*names, "d"]), update_same_name=dice.random() < 0.6),
            lambda: edit(some_limit, name=dice.choice([*names, "d"])),
            lambda: edit(some_limit, mode=dice.choice(modes), plan=dice.choice([None, *plans])),
            lambda: edit(some_limit, endpoint=dice.choice(endpoints), update_same_name=True),
            some_limit.delete,
        ] * 2
    with suppress(ValidationError, ProtectedError):
        dice.choice(edits)()


def rules_and_counters():
    counters = [(row.pk, row.counter_name or row.name) for row in Limit.objects.order_by("pk")]
    return command("export"), counters


@pytest.mark.parametrize("seed", seeds(30, quick=3))
def test_any_revision_can_be_restored_and_the_last_undone(seed):
    dice, seen = random.Random(seed), {}
    endpoint()
    for _ in range(45):
        seen[last_revision()] = rules_and_counters()
        edit_at_random(dice)
    for number in dice.sample(sorted(seen), 6):
        before, last = rules_and_counters(), last_revision()
        command("restore", number)
        assert rules_and_counters() == seen[number]
        if last_revision() > last and dice.random() < 0.5:
            command("undo", last + 1)
            assert rules_and_counters() == before
