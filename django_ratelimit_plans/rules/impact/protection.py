"""How a change to login rules or ban rules alters who may be locked out or banned."""

from collections.abc import Iterator

from django.utils.translation import gettext

from ...core.operations import LimitSpec
from ...models import LoginRule
from ...models.describing import describe_spec, duration
from ..ban_rules import ParsedBanRule
from ..login_rules import ParsedLoginRule
from ..rulebook import Rulebook
from .snapshot import Change, Snapshot


def changes_for_protection(before: Snapshot, after: Snapshot) -> list[Change]:
    """A rule that is enforced just as it ran in shadow is not asked about, since its report has said."""
    return [
        Change(text, is_risky=True) for find in (_logins, _bans) for text in find(before.book, after.book)
    ]


def _logins(before: Rulebook, after: Rulebook) -> Iterator[str]:
    for new in (rule for rule in after.logins if not rule.shadow):
        same = [old for old in before.logins if old.name == new.name]
        if all(_is_sooner(new.spec, old.spec) or _locks_longer(new, old) for old in same):
            yield gettext("%(rule)s: some logins that pass now may be stopped.") % {"rule": _title(new)}
    kept = {rule.name for rule in after.logins if not rule.shadow}
    for old in before.logins:
        if not old.shadow and old.name not in kept:
            yield gettext("%(rule)s: this no longer protects logins.") % {"rule": _title(old)}


def _bans(before: Rulebook, after: Rulebook) -> Iterator[str]:
    for new in after.enforced_ban_rules:
        same = [old for old in before.ban_rules if old.pk == new.pk or old.name == new.name]
        if all(
            _bans_more(new, old) or _watched(before, old) not in (None, _watched(after, new)) for old in same
        ):
            text = gettext("“%(name)s” bans for %(time)s anyone who gets its statuses %(rate)s.") % {
                "name": new.name,
                "time": duration(new.duration // 1000),
                "rate": describe_spec(new.spec),
            }
            if any(status < 400 for status in new.statuses):
                text += " " + gettext("That includes requests that succeed.")
            yield text


def _watched(book: Rulebook, rule: ParsedBanRule) -> object:
    """The requests whose responses count, or None for all."""
    each = book.endpoint(rule.endpoint)
    return each and (each.pk, each.paths, each.views, each.methods)


def _is_sooner(new: LimitSpec, old: LimitSpec) -> bool:
    return new.amount < old.amount or new.amount * old.window < old.amount * new.window


def _locks_longer(new: ParsedLoginRule, old: ParsedLoginRule) -> bool:
    return new.first_lock > old.first_lock or new.longest_lock > old.longest_lock


def _bans_more(new: ParsedBanRule, old: ParsedBanRule) -> bool:
    counts_more = not new.statuses <= old.statuses
    return counts_more or new.per != old.per or new.duration > old.duration or _is_sooner(new.spec, old.spec)


def _title(rule: ParsedLoginRule) -> LoginRule:
    return LoginRule(per=rule.per, action=rule.action, rate=f"{rule.spec.amount}/{rule.spec.window // 1000}s")
