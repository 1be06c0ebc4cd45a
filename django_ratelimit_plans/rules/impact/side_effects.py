"""What an edit does besides changing the callers' limits.

It may take away a name that overrides, credits, the site's code or the resolver still use. It may also change
who can be locked out or banned.

A login rule or ban rule that is enforced just as it ran in shadow is not reported, since its shadow report
has already shown whom it stops.
"""

from collections.abc import Iterator

from django.db.models import Count
from django.utils.translation import gettext

from ...conf import conf
from ...core.operations import LimitSpec
from ...limiter.rule import named_rules
from ...models import CreditGrant, KnownSubject, LoginRule, Override
from ...models.base import primary
from ...models.customers import assignments_that_need, live
from ...models.describing import describe_spec, duration
from ..lint import groups_named_by, project_routes
from ..parsing import ParsedBanRule, ParsedLoginRule
from .snapshot import Change, Snapshot


def side_effects(before: Snapshot, after: Snapshot) -> list[Change]:
    """Every side effect is risky, so the admin asks before it saves the edit."""
    return [
        Change(text, is_risky=True)
        for find in (_limits, _credits, _plans, _endpoints, _logins, _bans)
        for text in find(before, after)
    ]


def _logins(before: Snapshot, after: Snapshot) -> Iterator[str]:
    for new in (rule for rule in after.book.logins if not rule.shadow):
        same = [old for old in before.book.logins if old.name == new.name]
        if all(_is_sooner(new.spec, old.spec) or _locks_longer(new, old) for old in same):
            yield gettext("%(rule)s: some logins that pass now may be stopped.") % {"rule": _title(new)}
    kept = {rule.name for rule in after.book.logins if not rule.shadow}
    for old in before.book.logins:
        if not old.shadow and old.name not in kept:
            yield gettext("%(rule)s: this no longer protects logins.") % {"rule": _title(old)}


def _bans(before: Snapshot, after: Snapshot) -> Iterator[str]:
    for new in after.book.enforced_ban_rules:
        same = [old for old in before.book.ban_rules if old.pk == new.pk or old.name == new.name]
        if all(
            _bans_more(new, old) or _watched(before, old) not in (None, _watched(after, new)) for old in same
        ):
            text = gettext("“%(name)s” bans for %(time)s anyone who gets its statuses %(rate)s.") % {
                "name": new.name,
                "time": duration(new.duration // 1000),
                "rate": describe_spec(new.spec),
            }
            if new.max_duration > new.duration:
                longest = duration(new.max_duration // 1000)
                text += " " + gettext("Repeats double it, up to %(time)s.") % {"time": longest}
            if any(status < 400 for status in new.statuses):
                text += " " + gettext("That includes requests that succeed.")
            yield text


def _watched(snapshot: Snapshot, rule: ParsedBanRule) -> object:
    """Returns a value that says which requests the rule counts, or None if it counts the whole site."""
    each = snapshot.book.endpoint(rule.endpoint)
    return each and (each.pk, each.paths, each.views, each.methods)


def _is_sooner(new: LimitSpec, old: LimitSpec) -> bool:
    """Whether the new rate can be reached by traffic that stays under the old one."""
    return new.amount < old.amount or new.amount * old.window < old.amount * new.window


def _locks_longer(new: ParsedLoginRule, old: ParsedLoginRule) -> bool:
    return new.first_lock > old.first_lock or new.longest_lock > old.longest_lock


def _bans_more(new: ParsedBanRule, old: ParsedBanRule) -> bool:
    counts_more = not new.statuses <= old.statuses
    lasts_longer = new.duration > old.duration or new.max_duration > old.max_duration
    return counts_more or new.per != old.per or lasts_longer or _is_sooner(new.spec, old.spec)


def _title(rule: ParsedLoginRule) -> LoginRule:
    return LoginRule(per=rule.per, action=rule.action, rate=f"{rule.spec.amount}/{rule.spec.window // 1000}s")


def _limits(before: Snapshot, after: Snapshot) -> Iterator[str]:
    gone = before.book.stored.by_name.keys() - after.book.stored.by_name.keys()
    in_code = {rule.name for rule in named_rules()}
    overrides = (
        live(primary(Override)).values_list("name").annotate(Count("pk")).order_by("name") if gone else ()
    )
    for name, count in overrides:
        if name in gone - in_code:
            text = gettext("Custom limits on “%(name)s” will have no effect. There are %(count)d.")
            yield text % {"name": name, "count": count}
    for name in sorted({*before.new_names(after).values()} & (in_code | before.overridden)):
        yield gettext(
            "The site's code or some custom limits use the name “%(name)s” already, "
            "and are joined to this limit."
        ) % {"name": name}
    for name in sorted(gone):
        if name in in_code:
            yield gettext("The site's code has its own rate for “%(name)s”, and goes back to that.") % {
                "name": name
            }
        if before.book.stored.by_name[name][0].counts == "charges" and name not in before.new_names(after):
            text = gettext(
                "Use of “%(name)s” is no longer limited or billed. Background jobs that use it will fail."
            )
            yield text % {"name": name}


def _credits(before: Snapshot, after: Snapshot) -> Iterator[str]:
    renamed = before.new_names(after)
    for name in sorted(before.book.stored.quota_windows.keys() - after.book.stored.quota_windows.keys()):
        key, name = before.book.key_of(before.book.stored.by_name[name][0]), renamed.get(name, name)
        if (
            name not in after.book.stored.quota_windows
            and primary(CreditGrant).filter(limit_key=key).exists()
        ):
            text = gettext("Customers have credits on “%(name)s”. They can no longer be spent, or granted.")
            yield text % {"name": name}


def _plans(before: Snapshot, after: Snapshot) -> Iterator[str]:
    for plan in before.plans:
        if after.plan("slug", plan.slug):
            continue
        # The resolver may name a plan before anyone is seen on it, but not one that Copy has named.
        is_fresh_copy = "-copy" in plan.slug
        is_named = not is_fresh_copy or primary(KnownSubject).filter(resolver_plan=plan.slug).exists()
        if conf().subject and is_named:
            yield gettext("Whoever the site's code puts on “%(slug)s” will get the default plan.") % {
                "slug": plan.slug
            }
        if assignments_that_need([plan]).exists():
            yield gettext(
                "If the site's code gives customers the plan “%(slug)s”, as at checkout, that will fail."
            ) % {"slug": plan.slug}


def _endpoints(before: Snapshot, after: Snapshot) -> Iterator[str]:
    gone = {each.slug for each in before.endpoints} - {each.slug for each in after.endpoints}
    for route in project_routes() if gone else ():
        for slug in sorted(gone.intersection(groups_named_by(route.view))):
            gone.remove(slug)
            text = gettext(
                "The site's code names the endpoint “%(slug)s”, and will no longer find it, as at %(path)s"
            )
            yield text % {"slug": slug, "path": route.path}
