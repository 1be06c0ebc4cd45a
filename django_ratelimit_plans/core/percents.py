"""Lists of the percentages at which a quota alerts, such as "80, 100"."""

import re

from .errors import RuleError, gettext_noop

DEFAULT_PERCENTS = "80, 100"
MAX_PERCENT = 1000


def parse_percents(text: str) -> tuple[int, ...]:
    """In rising order."""
    percents = set()
    for item in text.replace(",", " ").replace("%", " ").split():
        if not re.fullmatch(r"[0-9]{1,4}", item) or not 1 <= int(item) <= MAX_PERCENT:
            message = gettext_noop("“%(text)s” is not a percentage from 1 to 1000. Write them as 80, 100.")
            raise RuleError(message, "alert_at", text=item)
        percents.add(int(item))
    return tuple(sorted(percents))
