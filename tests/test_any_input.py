"""Every public function and command gives a result or an error of our own, whatever it is given."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from io import StringIO
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError
from hypothesis import given, settings
from hypothesis import strategies as st

import django_ratelimit_plans as package
from django_ratelimit_plans import Limiter, LimitExceeded, StoreError, Subject, api, ratelimit, testing
from django_ratelimit_plans.limiter import rule
from django_ratelimit_plans.management.commands.ratelimit import Command
from django_ratelimit_plans.quotas.reservations import Reservation
from tests.shortcuts import limit

OURS = (ValueError, TypeError, LimitExceeded, StoreError, CommandError, ImproperlyConfigured)
SOON = datetime(2100, 1, 1, tzinfo=UTC)
ODD_TEXTS = [
    *(
        "",
        " ",
        "a\0b",
        "org:\0",
        "\ud800",
        "x" * 300,
        "ip:",
        "user:x",
        "user:" + "9" * 30,
        "user@a:1",
        "::/0",
    ),
    *("-1", "0", "9" * 30, "0001-01-01", "9999-12-31", "9999-12-31T23:59-12:00", "//[", "ip:1.2.3.4/x"),
]
ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 10**30, float("nan"), float("inf"), Decimal(1), b"x", [], ["x"], {}, (1, 2)),
    *(
        object(),
        AnonymousUser(),
        ip_address("::1"),
        ip_network("10.0.0.0/30"),
        timedelta.max,
        date.min,
        date.max,
    ),
    *(datetime.min, datetime.max, datetime.max.replace(tzinfo=timezone(timedelta(hours=-12)))),
    *(datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)),
    *(Subject("ip:x"), Subject("ip:1.2.3.4:80"), Subject("org:8", "a\0", "a\0"), Subject("org:9", 5, 5)),
    *ODD_TEXTS[:9],
]
TEXTS = st.sampled_from(ODD_TEXTS) | st.text(max_size=12)
VALUES = st.sampled_from(ODD_VALUES) | TEXTS | st.integers() | st.floats() | st.datetimes()
# A call starts from arguments that work, so that the odd one gets past the checks of the others.
GOOD = {
    **dict.fromkeys(["subject", "who", "request", "id", "key"], "org:7"),
    **dict.fromkeys(["expires_at", "ends_at"], SOON),
    **{"name": "tokens", "plan": "pro", "amount": 1, "rate": "9/month", "reference": "r", "username": "sam"},
    "by": "model",
}


@pytest.fixture(autouse=True)
def _rules(database, clock):
    limit("1000/month", "tokens", counts="cost")
    limit("2000/month", "tokens", of="pro", counts="cost", mode="soft")


@contextmanager
def result_or_our_error(given_text):
    try:
        yield
    except Exception as error:  # noqa: BLE001
        # A command repeats any ValueError or database error, so what counts is the one behind it.
        cause = error.__cause__ if type(error) is CommandError else None
        fault = cause if isinstance(cause, ValueError) or "database refused" in str(error) else error
        last = traceback.extract_tb(fault.__traceback__)[-1]
        is_ours = Path(package.__file__).parent in Path(last.filename).parents and last.line.startswith(
            "raise"
        )
        details = f"{given_text!a}: {fault!a} at {last}"
        assert isinstance(fault, OURS), details
        assert is_ours or type(fault) is CommandError, details  # Django's parser raises that too


def for_any(values, each_of, check):
    """Tries each listed value in each place, and then some that Hypothesis makes."""

    def test(place, value):
        with result_or_our_error((place, value)):
            check(place, value)

    for place in each_of:
        for value in ODD_VALUES if values is VALUES else ODD_TEXTS:
            test(place, value)
    settings(max_examples=5)(given(st.sampled_from(each_of), values)(test))()


def call_with_anything(function, good=GOOD, use=lambda result: None):
    names = list(inspect.signature(function).parameters)
    arguments = {name: good[name] for name in names if name in good}
    use(function(**arguments))  # the control
    if names:
        for_any(VALUES, names, lambda name, value: use(function(**{**arguments, name: value})))


def finish(result):
    if isinstance(result, Iterator):
        list(result)
    elif isinstance(result, Reservation):
        with result:
            pass


# The async functions only wrap these.
@pytest.mark.parametrize(
    "name", [each for each in package.__all__ if each in vars(api) and each[0] not in "aL"]
)
def test_functions(name):
    if name == "waive":
        api.charge(Subject("org:7", "pro"), "tokens", 9000)
    api.grant("org:7", "tokens", 5, reference="r")
    call_with_anything(getattr(package, name), use=finish)


def test_subject():
    call_with_anything(Subject, use=api.usage)


def test_limiter():
    call_with_anything(Limiter, use=lambda limiter: limiter.hit("key"))


@pytest.mark.parametrize("method", ["hit", "peek", "reset", "wait"])
def test_limiters_methods(method):
    call_with_anything(getattr(Limiter("mail", "1000/s"), method))


def test_decorator(monkeypatch):
    rule.import_views()  # their limits must outlast this test
    monkeypatch.setattr(rule, "_named_rules", {})
    monkeypatch.setattr("django_ratelimit_plans.limiter.code_limits.dotted_paths", set())

    def check(name, value):
        ratelimit(**{"rate": "5/m", name: value})(lambda request: None)

    names = ["rate", "key", "group", "name", "method", "block", "algorithm", "burst", "cost", "refund_on"]
    for_any(VALUES, names, check)


def test_clock():
    def check(place, value):
        with testing.clock(value if place == "start" else None) as clock:
            clock.advance(value if place == "advance" else 0)
            clock.now()

    for_any(VALUES, ["start", "advance"], check)


@pytest.fixture
def run():
    """Builds the parser once, which takes longer than most commands do."""
    command = Command(stdout=StringIO())
    parser = command.create_parser("manage.py", "ratelimit")
    return lambda *words: command.handle(**vars(parser.parse_args(words)))


@pytest.mark.parametrize(
    "line",
    [
        "apply missing.toml",
        "revisions --count 5",
        "undo 1 --dry-run",
        "restore 1 --dry-run",
        "usage org:7",
        "reset org:7 tokens",
        "set-plan org:7 pro --expires-at 2100-01-01 --quota-day 5",
        "export-usage --from 2020-01-01 --to 2100-01-01 --by day --subject org:7 --name tokens",
        "export-usage --from 2020-01-01 --to 2100-01-01 --by period",
        "unlock --username sam --ip 192.0.2.1",
        "block org:7 --expires-at 2100-01-01 --reason Abuse",
        "unblock org:7",
        "explain GET /api/plain/ org:7 --address 192.0.2.1",
        "suggest tokens --plan pro --days 7",
        "prune --days 7",
    ],
)
def test_commands(line, run):
    words = line.split()
    places = [place for place, word in enumerate(words) if place and not word.startswith("--")]
    api.charge("org:7", "tokens", 1)
    # A text that begins with a hyphen could ask for the help, which exits.
    texts = TEXTS.filter(lambda text: not text.startswith("-"))
    for_any(texts, places, lambda place, text: run(*words[:place], text, *words[place + 1 :]))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: api.history(name="a\0b"), r"U\+0000"),
        (lambda: package.estimate(None, 1), "name is text"),
        (lambda: Limiter(None, "1/m"), "name is text"),
        (lambda: api.set_plan("org:7", "pro", quota_day=1.5), "`quota_day` is a whole number"),
        (lambda: testing.clock(0.0), "`start` is a datetime"),
    ],
)
def test_the_error_names_the_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


@pytest.mark.parametrize(
    ("line", "cause"), [("status = 418", "418 is not one of 429, 402, 503"), (r'message = "\u0000"', "NUL")]
)
def test_so_does_that_of_a_rules_file(line, cause, run, tmp_path):
    (tmp_path / "rules.toml").write_text(f'[[limits]]\nname = "a"\nrate = "1/m"\n{line}')
    with pytest.raises(CommandError, match=cause):
        run("apply", str(tmp_path / "rules.toml"))
