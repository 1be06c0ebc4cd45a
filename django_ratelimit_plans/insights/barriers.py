"""Blocks and bans, in words. Every page that tells of one asks here."""

import math

from django.utils.translation import gettext

from ..bans.active import live_bans
from ..bans.gate import cause_of
from ..identity.caller import NamedCaller
from ..identity.subjects import labels_of
from ..limiter.evaluation import Evaluation
from ..models.describing import describe_moment
from ..rules.access_rows import access_rules_on
from ..rules.cache import rule_cache


def describe_barrier(evaluation: Evaluation) -> str:
    """Empty if the caller is neither blocked nor banned."""
    ban, blocked_until = cause_of(evaluation)
    if blocked_until:
        assert isinstance(evaluation.caller, NamedCaller)
        blocks = [rule for rule in access_rules_on(evaluation.caller) if rule.action == "block"]
        values = {"rules": ", ".join(rule.network or _name_of(rule.subject) for rule in blocks)}
        if blocked_until == math.inf:
            return gettext("Refused now by a block on %(rules)s, until it is removed.") % values
        values["end"] = describe_moment(int(blocked_until))
        return gettext("Refused now by a block on %(rules)s, until %(end)s.") % values
    if ban:
        values = {
            "rule": ban.rule.name,
            "subject": _name_of(ban.subject),
            "end": describe_moment(ban.until),
        }
        return gettext("Refused now: “%(rule)s” has banned %(subject)s until %(end)s.") % values
    return ""


def _name_of(subject_id: str) -> str:
    return labels_of([subject_id]).get(subject_id) or subject_id.removeprefix("ip:")


def may_bar_an_address() -> bool:
    """Whether any address is blocked or banned, so that an answer depends on the caller's."""
    book = rule_cache.rulebook()
    has_bans = book.enforced_ban_rules and live_bans().filter(subject__startswith="ip:").exists()
    return book.blocks.names_addresses or bool(has_bans)
