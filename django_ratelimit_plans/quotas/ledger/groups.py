"""Groups: what a usage line was used for, and by which member of an organisation.

A group is one combination of a member and tags, as JSON text such as {"member":"user:7","model":"large"}. It
travels in the note of its usage, and is written in the same transaction, as a UsageGroup row of the line.
Usage with neither has the group "" and no row, since that is whatever the line has beyond its rows. So a
site that has no organisations and passes no tags stores nothing here. bill() never sees a group.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import date
from functools import lru_cache
from uuid import UUID

from ...billing.bill import UsageLine
from ...core.subjects import UsageTags

DAY, MEMBER = "day", "member"  # a breakdown can be by these too, so no tag may have their names
MAX_TAGS, MAX_NAME, MAX_TEXT = 4, 40, 100
MAX_GROUPS = 1000  # of one account on one day
OTHER = "(other)"  # the group of all usage past MAX_GROUPS, and the value of each of its tags
# Control characters, line breaks and lone surrogates. isprintable() would also refuse other scripts' spaces.
_NOT_IN_A_LINE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def clean_tags(tags: object) -> UsageTags:
    """Checks the `tags` of a public function. A value that is None or empty stands for no such tag."""
    if tags is None:
        return ()
    if not isinstance(tags, Mapping):
        raise ValueError(f"`tags` is a dict such as {{'model': 'large'}}, not {tags!r:.120}.")
    if len(tags) > MAX_TAGS:
        raise ValueError(f"There can be at most {MAX_TAGS} tags, and these are {len(tags)}.")
    cleaned = {}
    for name, value in tags.items():
        if check_name(name) in (DAY, MEMBER):
            raise ValueError(f"A tag cannot be called {name!r}, since every breakdown has that already.")
        text = str(value) if isinstance(value, str | int | UUID) else "" if value is None else None
        if text is None or not _is_line(text, MAX_TEXT):
            raise ValueError(
                f"The tag {name!r} must be one line of at most {MAX_TEXT} characters, not {value!r:.120}."
            )
        if text:
            cleaned[name] = text
    return tuple(cleaned.items())


def check_name(name: object) -> str:
    """The export takes names with commas between them, so a name has none, and no space at either end."""
    is_short_line = isinstance(name, str) and name and _is_line(name, MAX_NAME)
    if not is_short_line or "," in str(name) or name != str(name).strip():
        raise ValueError(
            f"A tag's name is 1 to {MAX_NAME} characters, with no comma and no space at either end, "
            f"not {name!r:.120}."
        )
    return str(name)


def _is_line(text: str, length: int) -> bool:
    return len(text) <= length and not _NOT_IN_A_LINE.search(text)


@lru_cache(maxsize=4096)
def group_of(tags: UsageTags, member: str = "") -> str:
    """The text is ASCII and has no tab, so it is safe in a note and in any database."""
    values = dict(tags) | ({MEMBER: member} if member else {})
    return json.dumps(values, separators=(",", ":"), sort_keys=True) if values else ""


@lru_cache(maxsize=4096)
def values_of(group: str) -> Mapping[str, str]:
    """The group's member and tags, by name. OTHER has none of its own."""
    return json.loads(group) if group not in ("", OTHER) else {}


def member_of(group: str) -> str:
    return values_of(group).get(MEMBER, "")


def without_member(group: str) -> str:
    tags = tuple((name, value) for name, value in values_of(group).items() if name != MEMBER)
    return group if group == OTHER else group_of(tags)


class Groups:
    """What each group has used of one ledger's lines, as far as that has been read or added in memory."""

    def __init__(self) -> None:
        self.used: defaultdict[int, Counter[str]] = defaultdict(Counter)  # by the line's pk
        self.of_day: defaultdict[date, set[str]] = defaultdict(set)
        self.row_ids: dict[tuple[int, str], int] = {}  # by the line's pk and the group
        self.changed: dict[tuple[int, str], None] = {}

    def add(self, line: UsageLine, group: str, amount: int) -> None:
        """A group stays listed even if all its usage is refunded, so a refund goes where its charge went."""
        if group and amount:
            known = self.of_day[line.day]
            group = group if group in known or len(known) < MAX_GROUPS else OTHER
            known.add(group)
            self.changed[line.pk, group] = None
        self.used[line.pk][group] += amount
