"""Looking limits up by name, for code that has a customer or a limit's name but no URL.

A limit's key is the name that it had first. Billing's rows hold the key, so a rename changes none of them,
and usage that is not yet written cannot get lost.
"""

from django.db import OperationalError

from ..core.text import check_visible
from ..identity.caller import Caller, NamedCaller
from ..limiter.evaluation import Evaluation, Past, evaluate
from ..limiter.query import EVERYWHERE, LimitQuery
from ..limiter.rule import CodeRule, named_rules
from ..models import Limit
from ..models.base import primary
from ..models.limits import keys_and_names, keys_by_name
from .cache import rule_cache
from .rulebook import Rulebook


class NamesByKey(dict[str, str]):
    """The present name for each limit key, read from the database when the mapping is made."""

    def __init__(self) -> None:
        super().__init__(keys_and_names())

    def __missing__(self, key: str) -> str:
        return key.rstrip(" +")  # as spare_key() has made it


def key_of(name: str) -> str:
    """Returns the limit key for a name.

    Just after a rename, the cached rules still give the right key for the old name, and the new name takes a
    query.
    """
    book = rule_cache.rulebook()
    if name in book.stored.by_name:
        return book.key_of(book.stored.by_name[name][0])
    return keys_by_name(NamesByKey()).get(name, name)


def limit_names() -> list[str]:
    return sorted({*primary(Limit).values_list("name", flat=True), *(rule.name for rule in named_rules())})


def clean_name(name: object) -> str:
    if not isinstance(name, str):
        raise ValueError(f"A limit's name is text, not {name!r}.")
    return check_visible(name).lower()


def present_name(name: str, book: Rulebook | None = None) -> str:
    """Returns the name that a limit has now. Code may use a former name until another limit takes it."""
    book = book or rule_cache.rulebook()
    return name if _is_in_force(name, book) else book.present_names.get(name, name)


def _is_in_force(name: str, book: Rulebook) -> bool:
    return name in book.stored.by_name or any(rule.name == name for rule in named_rules())


def check_name(name: str) -> None:
    is_in_force = name in rule_cache.rulebook().stored.by_name  # then no query is needed
    if not is_in_force and name not in (names := limit_names()):
        raise ValueError(f"There is no limit named {name!r}. The names are: {', '.join(names) or 'none'}.")


def evaluate_everywhere(
    caller: Caller,
    only: str = "",
    *,
    with_plans: bool = True,
    past: Past | None = None,
    book: Rulebook | None = None,
) -> Evaluation:
    """Evaluates the caller's limits on all endpoints. A site may have very many, so `only` picks one name."""
    in_code = tuple(CodeRule(rule) for rule in named_rules() if only in ("", rule.name))
    query = LimitQuery(EVERYWHERE, in_code=in_code, needs_policy=True, with_plans=with_plans, only=only)
    return evaluate(caller, query, past, book)


def evaluate_named(caller: Caller, name: str, *, can_retry: bool) -> Evaluation:
    """Evaluates the limits that have or once had this name. `query.only` is their present name.

    One rulebook serves both steps. Otherwise a rename could arrive between them, and no limit be found.
    With `can_retry` it raises if the name is unknown and the rules cannot be read, because the call must
    not seem to have worked.
    """
    book = rule_cache.rulebook()
    # Another process may have just given a limit this name. A view may go on naming one that is off, so
    # a call that cannot be retried looks only once.
    may_look = can_retry or not (book.may_be_outdated or name in book.missed_names)
    if may_look and not _is_in_force(present_name(name, book), book):
        latest = rule_cache.confirmed_rulebook()
        if latest is None and can_retry:
            raise OperationalError(f"The limit {name!r} cannot be read, so nothing has been charged.")
        book = latest or rule_cache.rulebook()
        book.missed_names.put(name, True)
    return evaluate_everywhere(caller, present_name(name, book), book=book)


def plan_is_unknown(caller: NamedCaller, evaluation: Evaluation) -> bool:
    """Whether the plan is a guess, because only a request could show it and there has been none."""
    return caller.is_guess and evaluation.plan().reason in ("default", "resolver")
