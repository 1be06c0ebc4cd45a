from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from django_ratelimit_plans import set_plan
from django_ratelimit_plans.models import Limit, LoginRule, Plan
from tests.shortcuts import edit

pytestmark = pytest.mark.usefixtures("db")
RULES = """\
[plans.free]
default_for = "authenticated"
[plans.pro]
[endpoints.default]
paths = ["/api/*"]
methods = ["GET"]
[[limits]]
name = "requests"
plan = "free"
rate = "60/m"
[[limits]]
name = "search"
rate = "2/s"
algorithm = "token_bucket"
burst = 20
refund_on = "5xx"
"""


def run(*arguments):
    return call_command("ratelimit", *arguments, stdout=(out := StringIO())) or out.getvalue()


@pytest.fixture
def apply(tmp_path):
    def write_and_apply(text, *options):
        (tmp_path / "rules.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return run("apply", str(tmp_path / "rules.toml"), *options)

    return write_and_apply


def test_it_is_idempotent_and_its_export_applies_unchanged(apply):
    assert "add limit requests (Free): 60/m" in apply(RULES)
    assert apply(RULES) == apply(run("export"), "--prune") == "No changes.\n"


def test_a_dry_run_shows_the_change_and_makes_none(apply):
    apply(RULES)
    assert "rate '60/m' -> '70/m'" in apply(RULES.replace("60/m", "70/m"), "--dry-run")
    assert Limit.objects.get(name="requests").rate == "60/m"


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "  \n\t"),
        lambda text: (
            text.replace("free", "Free")
            .replace("rate =", "Rate =")
            .replace("token_", "TOKEN_")
            .replace("GET", "get")
        ),
        lambda text: text.replace('= "', '= " ').replace('["/api/*"]', '" /api/* "'),
    ],
)
def test_a_file_as_people_save_it_means_the_same(apply, respell):
    apply(RULES)
    assert apply(respell(RULES)) == "No changes.\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            RULES.replace("2/s", "2/banana"),
            r"\[\[limits\]\] number 2 \(search\), rate: “2/banana” is not a rate",
        ),
        (RULES.replace("burst", "brust"), "unknown key 'brust'. Did you mean burst"),
        (RULES.replace("burst = 20", 'burst = "20"'), "burst: it must be a whole number"),
        (RULES.replace('plan = "free"', 'plan = "gold"'), "there is no plan 'gold'"),
        (RULES.replace('"60/m"', "60/m"), "line 10"),
        (RULES + '[[limits]]\nname = "search"\nrate = "1/s"', "number 3 .* repeats .* number 2"),
        (RULES + '[[limits]]\nname = "search"\nplan = "pro"\nrate = "1/s"\nper = "ip"', "must agree"),
        (RULES + '[[login_rules]]\nper = "ip"\nrate = "5/m"\nlockout = "soon"', "lockout: “soon”"),
        (RULES.encode("utf-16"), "not UTF-8"),
        ("", "no rules"),
        ("#" * 5_000_001, "over 5 MB"),
        ("a" + ".a" * 9000 + " = 1", "line 1 has a name of more than 17 parts"),
        (RULES.replace("/api/*", "/a" * 2_450_000), "line 5 is over 20,000 characters"),
        (RULES.replace("/api/*", "/a" * 251), "over 500 characters"),
    ],
    ids=range(14),
)
def test_a_fault_is_named_and_nothing_changes(apply, text, cause):
    with pytest.raises(CommandError, match=cause):
        apply(text)
    assert not Plan.objects.exists()


def test_prune_touches_only_the_kinds_in_the_file(apply):
    apply(RULES)
    apply('[[limits]]\nname = "only"\nrate = "1/s"', "--prune")
    assert [model.objects.count() for model in (Limit, Plan, LoginRule)] == [1, 2, 3]


def test_prune_keeps_a_plan_that_has_customers(apply):
    apply(RULES)
    set_plan("org:1", "pro")
    with pytest.raises(CommandError, match="pro: it has assignments"):
        apply(RULES.replace("[plans.pro]\n", ""), "--prune")


def test_init_overwrites_nothing():
    run("init")
    edit(Limit.objects.get(name="requests", plan__slug="free"), rate="7/m")
    assert "there already" in run("init")
    rates = dict(Limit.objects.filter(name="requests").values_list("plan__slug", "rate"))
    assert rates == {"anonymous": "30/m", "free": "7/m", "pro": "1000/m", "enterprise": "10000/m"}
