"""The overview: admitted and refused requests over time, who is refused, and what needs attention.

The page also says how the viewer's own address was read, so that a developer can check the proxy settings.
"""

import json
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from itertools import chain, takewhile
from typing import Any, NamedTuple

from django.contrib import messages
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.models import Max, Q, Sum
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ... import stores
from ...bans.gate import live_bans
from ...conf import Proxies, conf
from ...core import clock
from ...core.addresses import Address, is_internal
from ...db.times import span_start, to_datetime, to_milliseconds
from ...identity.requests import client_of, comes_through_untrusted_proxy, count_trusted, hops_of
from ...insights.customers.events import describe_logged_name
from ...insights.customers.listing import near_their_quota
from ...models import Limit, Overview, Plan, Revision, Tally
from ...models.base import primary
from ...rules.applying import add_starter_rules
from ...rules.cache import rule_cache
from ...rules.revisions.tracking import revising
from ..bans import ban_rows
from ..base import PageAdmin, has_perms, log_action, username_of
from ..login import current_lock_rows
from .charts import bar_chart

TOP = 10
_STARTER_PERMISSIONS = ("add_plan", "add_endpoint", "add_limit")


class AddressReport(NamedTuple):
    client: str
    source: str
    problem: str = ""
    line_to_paste: str = ""  # an entry of RATELIMIT_PLANS


def address_report(meta: Mapping[str, Any]) -> AddressReport:
    """Says in words how a request's address was found, and how to fix the settings if a proxy hides it."""
    hops, proxies, header = hops_of(meta), conf().trusted_proxies, conf().client_ip_header
    trusted = count_trusted(hops, proxies)
    client = client_of(meta).id.removeprefix("ip:")
    values = {
        "header": header,
        "peer": _hop_name(hops[trusted]),
        "proxies": ", ".join(map(_hop_name, hops[:trusted])),
    }
    if trusted:
        source = gettext("It was read from %(header)s, through %(proxies)s, which you have set as trusted.")
    else:
        source = gettext("It is the address of the connection.")

    if not comes_through_untrusted_proxy(meta):
        return AddressReport(client, source % values)
    if trusted < len(hops) - 1:
        problem = gettext(
            "%(peer)s says that it forwards for %(further)s, but is not trusted. If it is your proxy, "
            "all its clients share one counter until you put this in RATELIMIT_PLANS:"
        )
        # A chain of internal proxies is trusted all at once. The chain stops at a public address, since a
        # client could have written whatever lies beyond it.
        untrusted = list(takewhile(is_internal, hops[trusted:-1])) or [hops[trusted]]
        values["further"] = _hop_name(hops[trusted + len(untrusted)])
        line = _setting_that_trusts(hops[: trusted + len(untrusted)], proxies)
        return AddressReport(client, source % values, problem % values, line)
    problem = gettext(
        "%(peer)s looks like a proxy, but sends no address in %(header)s, so all its clients share one "
        "counter. Have it send that header, or name the one that it sends in CLIENT_IP_HEADER."
    )
    return AddressReport(client, source % values, problem % values)


class Range(NamedTuple):
    title: Any
    span: str  # of one bar
    bars: int
    label_format: str
    unit: Any
    admitted_unit: Any


RANGES = {
    "hour": Range(_("Last hour"), "minute", 60, "H:i", _("Refusals a minute"), _("Passed a minute")),
    "day": Range(_("Last day"), "hour", 24, "D H:i", _("Refusals an hour"), _("Passed an hour")),
    "month": Range(_("Last 30 days"), "day", 30, "MONTH_DAY_FORMAT", _("Refusals a day"), _("Passed a day")),
}


class OverviewAdmin(PageAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.page_route("", "changelist", self.show),
            self.button_route("start/", "start", self.start, *_STARTER_PERMISSIONS),
        ]

    def show(self, request: HttpRequest) -> HttpResponse:
        chosen = request.GET["range"] if request.GET.get("range") in RANGES else "day"
        _, span, count, label_format, unit, admitted_unit = RANGES[chosen]
        starts = _bar_starts(span, count)
        tallies = primary(Tally).filter(span=span, start__gte=starts[0])
        by_limit = tallies.filter(kind="limit")
        sums = by_limit.values_list("start", "shadow").annotate(Sum("count"))
        totals = {(start, shadow): total for start, shadow, total in sums}
        columns = [
            (_label(at, label_format), totals.get((at, False), 0), totals.get((at, True), 0)) for at in starts
        ]
        admitted = dict(tallies.filter(kind="admitted").values_list("start", "count"))
        subjects = _top(tallies.filter(kind="subject", value__in=_leading_subjects(span, starts)))
        return self.page(
            request,
            "overview",
            gettext("Rate limit overview"),
            ranges=[(name, each.title, name == chosen) for name, each in RANGES.items()],
            chart=bar_chart(columns, unit),
            admitted_chart=bar_chart(
                [(_label(at, label_format), admitted.get(at, 0), 0) for at in starts], admitted_unit
            ),
            admitted=sum(admitted.get(at, 0) for at in starts),
            enforced=sum(enforced for _, enforced, _ in columns),
            shadow=sum(shadow for _, _, shadow in columns),
            subjects=[{**row, "link": self.customer_link(row["value"], row["name"])} for row in subjects],
            limits=[{**row, "link": describe_logged_name(row["value"])} for row in _top(by_limit)],
            endpoints=_top(tallies.filter(kind="endpoint")),
            locks=current_lock_rows(self, count=TOP),
            bans=ban_rows(self, live_bans(), TOP),
            has_ban_rules=bool(rule_cache.rulebook().enforced_ban_rules),
            near_quota=[
                (self.customer_link(row.subject.id, row.subject.label), row)
                for row in near_their_quota(TOP)[:TOP]
            ],
            faulty_rows=[
                (row, row.model._meta.verbose_name, self.url(f"{row.model._meta.model_name}_change", row.pk))
                for row in rule_cache.rulebook().faulty_rows[:TOP]
            ],
            store=_store_kind(),
            address=address_report(request.META),
            empty=not primary(Plan).exists() and not primary(Limit).exists(),
            may_start=has_perms(request, *_STARTER_PERMISSIONS),
        )

    def start(self, request: HttpRequest) -> HttpResponse:
        with revising(Revision.Source.ADMIN, username_of(request)):
            added = add_starter_rules()
        if added:
            log_action(request, Overview, "", gettext("Starter rules"), gettext("Added the starter rules."))
        else:
            messages.info(request, gettext("The starter rules are all there already."))
        return HttpResponseRedirect(self.url("plan_changelist"))


def _setting_that_trusts(hops: list[Address | None], proxies: Proxies) -> str:
    """A TRUSTED_PROXIES line that adds those hops, in the form that the setting has: a count or a list."""
    if proxies.count:
        return f'"TRUSTED_PROXIES": {len(hops)},'
    kept = [*["unix"] * proxies.unix, *map(str, proxies.networks)]
    added = [
        _hop_name(hop) for hop in hops if hop is None or not any(hop in each for each in proxies.networks)
    ]
    return f'"TRUSTED_PROXIES": {json.dumps(list(dict.fromkeys(kept + added)))},'


def _hop_name(hop: Address | None) -> str:
    return "unix" if hop is None else str(hop)


def _store_kind() -> str:
    try:
        return stores.store_kind()
    except ImproperlyConfigured:  # the page says what is wrong
        return ""


def _bar_starts(span: str, count: int) -> list[datetime]:
    starts = [span_start(to_datetime(clock.now()), span)]
    while len(starts) < count:
        starts.append(span_start(to_datetime(int(to_milliseconds(starts[-1])) - 1000), span))
    return starts[::-1]


def _label(moment: datetime, label_format: str) -> str:
    return date_format(timezone.localtime(moment) if timezone.is_aware(moment) else moment, label_format)


def _top(tallies: Any) -> list[dict[str, Any]]:
    sums = tallies.values("value").annotate(
        enforced=Sum("count", filter=Q(shadow=False), default=0),
        in_shadow=Sum("count", filter=Q(shadow=True), default=0),
        name=Max("label"),
    )
    return list(sums.order_by("-enforced", "-in_shadow", "value")[:TOP])


def _leading_subjects(span: str, starts: list[datetime]) -> list[str]:
    """The candidates for the most refused subjects: those who were near the top in some bar.

    Adding up every subject would take longer the larger a flood is.
    """
    rows = (
        primary(Tally)
        .filter(kind="subject", span=span, shadow=False)
        .order_by("-count")
        .values_list("value", "count")
    )
    leaders = [rows.filter(start=start)[: 2 * TOP] for start in starts]
    if connections[rows.db].features.supports_slicing_ordering_in_compound:
        leaders = [leaders[0].union(*leaders[1:], all=True)]
    counts: Counter[str] = Counter()
    for subject, count in chain(*leaders):
        counts[subject] += count
    return [subject for subject, _ in counts.most_common(3 * TOP)]
