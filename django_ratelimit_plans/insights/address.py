"""How a request's address was read, in words, so that a developer can check the proxy settings."""

import json
from collections.abc import Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from django.utils.translation import gettext

from ..conf import Proxies, conf
from ..core.addresses import Address, is_internal
from ..identity.address import client_of, comes_through_untrusted_proxy, count_trusted, hops_of


class AddressReport(NamedTuple):
    client: str
    source: str
    problem: str = ""
    line_to_paste: str = ""  # an entry of RATELIMIT_PLANS


def address_report(meta: Mapping[str, Any]) -> AddressReport:
    hops, proxies, header = hops_of(meta), conf().trusted_proxies, conf().client_ip_header
    trusted = count_trusted(hops, proxies)
    client = client_of(meta).id.removeprefix("ip:")
    values = {"header": header, "peer": _name(hops[trusted])}
    if trusted:
        source = gettext("It was read from %(header)s, through %(proxies)s, which you have set as trusted.")
        values["proxies"] = ", ".join(map(_name, hops[:trusted]))
    else:
        source = gettext("It is the address of the connection.")

    if not comes_through_untrusted_proxy(meta):
        return AddressReport(client, source % values)
    if trusted < len(hops) - 1:
        problem = gettext(
            "%(peer)s says that it forwards for %(further)s, but is not trusted. If it is your proxy, "
            "all its clients share one counter until you put this in RATELIMIT_PLANS:"
        )
        # A chain of internal proxies is named in one go. Past a public address, a client could be writing.
        untrusted = list(takewhile(is_internal, hops[trusted:-1])) or [hops[trusted]]
        values["further"] = _name(hops[trusted + len(untrusted)])
        line = _setting_that_trusts(hops[: trusted + len(untrusted)], proxies)
        return AddressReport(client, source % values, problem % values, line)
    problem = gettext(
        "%(peer)s looks like a proxy, but sends no address in %(header)s, so all its clients share one "
        "counter. Have it send that header, or name the one that it sends in CLIENT_IP_HEADER."
    )
    return AddressReport(client, source % values, problem % values)


def _setting_that_trusts(hops: list[Address | None], now: Proxies) -> str:
    if now.count:
        return f'"TRUSTED_PROXIES": {len(hops)},'
    kept = [*["unix"] * now.unix, *map(str, now.networks)]
    added = [_name(hop) for hop in hops if hop is None or not any(hop in each for each in now.networks)]
    return f'"TRUSTED_PROXIES": {json.dumps(list(dict.fromkeys(kept + added)))},'


def _name(hop: Address | None) -> str:
    return "unix" if hop is None else str(hop)
