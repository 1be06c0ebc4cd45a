from datetime import UTC, datetime

from django_ratelimit_plans import LimitExceeded, history, reserve, usage
from django_ratelimit_plans.db.writer import writer

ME = "org:1"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def go_to(clock, text):
    clock.advance(at(text) - clock.now())


def quota(who=ME, name="tokens"):
    return next(each for each in usage(who) if each.name == name)


def total(column, who=ME):
    return sum(getattr(row, column) for row in history(who))


def refusal(amount, who=ME):
    """None if the amount is admitted, and then it is spent."""
    try:
        with reserve(who, "tokens", amount):
            return None
    except LimitExceeded as refused:
        return refused.decision


def standing(who):
    item = usage(who)[0]
    return item.used, item.remaining, item.credits, item.overage


def recorded(*arguments, **options):
    writer.stop()
    return [(row.used, row.overage, row.credits) for row in history(*arguments, **options)]
