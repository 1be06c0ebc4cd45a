"""Names that a change takes away while overrides, code or a resolver still use them."""

from collections.abc import Iterator

from django.db.models import Count
from django.utils.translation import gettext

from ...conf import conf
from ...limiter.registry import named_rules
from ...models import CreditGrant, KnownSubject, Override
from ...models.base import primary
from ...models.rules.subjects import live
from ..routes import groups_named_by, project_routes
from ..subjects import assignments_that_need
from .snapshot import Change, Snapshot


def stranded_names(before: Snapshot, after: Snapshot) -> list[Change]:
    return [
        Change(text, is_risky=True)
        for find in (_limits, _credits, _plans, _endpoints)
        for text in find(before, after)
    ]


def _limits(before: Snapshot, after: Snapshot) -> Iterator[str]:
    gone = before.book.stored.by_name.keys() - after.book.stored.by_name.keys()
    in_code = {rule.name for rule in named_rules()}
    overrides = (
        live(primary(Override)).values_list("name").annotate(Count("pk")).order_by("name") if gone else ()
    )
    for name, count in overrides:
        if name in gone - in_code:
            text = gettext("Overrides of “%(name)s” will have no effect. There are %(count)d.")
            yield text % {"name": name, "count": count}
    for name in sorted({*before.new_names(after).values()} & (in_code | before.overridden)):
        yield gettext(
            "The site's code or some overrides use the name “%(name)s” already, and are joined to this limit."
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
