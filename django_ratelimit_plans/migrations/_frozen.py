"""The package's functions as they were when the migrations that call them were released.

A migration must always do the same, so it imports these and never the package. Do not change them.
"""

import re
from binascii import b2a_base64
from datetime import date, datetime, time
from hashlib import blake2b

from django.utils import timezone

DAY = 86_400
MONTH = 31 * DAY
SECONDS = {"s": 1, "m": 60, "h": 3600, "d": DAY, "w": 7 * DAY, "mo": MONTH}  # by how a unit's name begins
ALGORITHMS = "sliding_window fixed_window sliding_log token_bucket leaky_bucket quota concurrency".split()  # noqa: SIM905


def digest(*parts: object, size: int = 12) -> str:
    text = "".join([f"{len(part)}:{part}" for part in map(str, parts)])
    raw = blake2b(text.encode(errors="surrogatepass"), digest_size=size).digest()
    return b2a_base64(raw, newline=False).decode()


def start_of(day: date) -> int:
    return int(datetime.combine(day, time(), timezone.get_default_timezone()).timestamp()) * 1000


def algorithm_and_window(rate: str, algorithm: str) -> tuple[int, int]:
    """The algorithm's number, and milliseconds. It raises ValueError if it cannot read them."""
    text = " ".join(rate.lower().split())
    if text == "unlimited":
        return 0, 0
    found = re.fullmatch(r"[\d,.]+ ?k? ?(?:/|per|an? |every ) ?(\d*) ?(mo|[smhdw]|)[a-z]*", text)
    if not found:
        raise ValueError(rate)
    unit = SECONDS[found[2] or "s"]
    name = algorithm or ("quota" if unit == MONTH else "sliding_window")
    return ALGORITHMS.index(name) + 1, int(found[1] or 1) * unit * 1000


def normalise_key(text: str) -> str:
    parts = []
    for part in text.split("+"):
        kind, colon, argument = (piece.strip() for piece in part.partition(":"))
        kind = kind.lower().replace("user_or_ip", "user")
        parts.append(kind + colon + (argument.lower() if kind == "header" else argument))
    return "+".join(dict.fromkeys(parts))


def parse_statuses(text: str) -> set[int]:
    items = text.lower().replace(",", " ").split()
    return {n for item in items for n in range(int(item.replace("x", "0")), int(item.replace("x", "9")) + 1)}
