"""Lists of response statuses, such as "404, 5xx"."""

import re

from .errors import RuleError, gettext_noop


def parse_statuses(text: str) -> frozenset[int]:
    statuses: set[int] = set()
    for item in text.lower().replace(",", " ").split():
        if not re.fullmatch(r"[1-5](xx|[0-9][0-9])", item):
            message = gettext_noop("“%(text)s” is not a status. Write a list like 5xx or 404, 5xx.")
            raise RuleError(message, "refund_on", text=item)
        statuses.update(range(int(item.replace("x", "0")), int(item.replace("x", "9")) + 1))
    return frozenset(statuses)
