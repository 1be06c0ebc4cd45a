"""Making outside text safe to count by and to store."""

import unicodedata
from binascii import b2a_base64
from hashlib import blake2b

from .errors import RuleError, gettext_noop


def digest(*parts: object, size: int = 12) -> str:
    """A short hash of the parts, in base 64. Their lengths are hashed too, so they cannot run together.

    Stored quota counters are named by it, so it must never change.
    """
    text = "".join([f"{len(part)}:{part}" for part in map(str, parts)])
    raw = blake2b(text.encode(errors="surrogatepass"), digest_size=size).digest()
    return b2a_base64(raw, newline=False).decode()


def fold(name: str) -> str:
    """One spelling for everything that a form would take as the same name."""
    # Normalising is slow on long input, and no real name is this long.
    return unicodedata.normalize("NFKC", name.strip()[:1000]).strip().casefold()


def printable(text: object, length: int) -> str:
    """Text that fits a column and a log line: no NUL, line break or lone surrogate."""
    short = str(text)[:length]
    return short if short.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in short)


def check_visible(text: str) -> str:
    """Rejects an invisible character, with which a pasted name looks right but matches nothing."""
    if not text.isprintable():
        odd = next(each for each in text if not each.isprintable())
        message = gettext_noop("“%(text)s” has the invisible character %(code)s. Type it again.")
        raise RuleError(message, text=printable(text, 120), code=f"U+{ord(odd):04X}")
    return text
