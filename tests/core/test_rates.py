from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_ratelimit_plans.core.errors import RuleError
from django_ratelimit_plans.core.rates import MONTH, YEAR, Rate, parse_rate, write_rate
from django_ratelimit_plans.core.specs import build_spec


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("100/m", Rate(100, 60)),
        ("100/min", Rate(100, 60)),
        ("10/5m", Rate(10, 300)),
        ("100/10", Rate(100, 10)),
        ("1,000 per hour", Rate(1000, 3600)),
        (" 10K / Day ", Rate(10_000, 86_400)),
        ("1.5k/h", Rate(1500, 3600)),
        ("5/H", Rate(5, 3600)),
        ("1000/month", Rate(1000, MONTH, is_calendar=True)),
        ("12,000/year", Rate(12_000, YEAR, is_calendar=True)),
        ("12k a year", Rate(12_000, YEAR, is_calendar=True)),
        ("5/366d", Rate(5, 366 * 86_400)),
        ("0/s", Rate(0, 1)),
        ("Unlimited", None),
        ((3, 7), Rate(3, 7)),
    ],
)
def test_rates_as_people_write_them(text, rate):
    assert parse_rate(text) == rate


@pytest.mark.parametrize(
    "text", ["5/banana", "", "5", "5/", "-1/m", "5/m extra", "1,00/m", "1.5/m", "5/m\x00", None]
)
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(RuleError, match="100/m, 10/5m"):
        parse_rate(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("5/M", "min or month"),
        ("5/0s", "out of range"),
        ("5/2months", "one month"),
        ("5/2y", "one year"),
        ("5/372d", "out of range"),
    ],
)
def test_the_error_names_the_cause(text, cause):
    with pytest.raises(RuleError, match=cause):
        parse_rate(text)


@given(st.text(max_size=80) | st.text("0123456789/ ,.kKmMshdpery", max_size=20))
def test_any_text_gives_a_rate_that_can_be_written_back_or_a_rule_error(text):
    with suppress(RuleError):
        if rate := parse_rate(text):
            assert parse_rate(write_rate(rate.amount, build_spec(rate))) == rate
