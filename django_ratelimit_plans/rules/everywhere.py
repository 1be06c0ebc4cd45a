"""The limits of the whole site, for code that has a customer or a limit's name, and no URL."""

from ..core.text import check_visible
from ..identity.caller import Caller, NamedCaller
from ..limiter.evaluation import Evaluation, Past, evaluate
from ..limiter.registry import named_rules
from ..limiter.rule import CodeRule
from ..limiter.target import EVERYWHERE, Target
from ..models import Limit
from ..models.base import primary
from .cache import rule_cache


def limit_names() -> list[str]:
    return sorted({*primary(Limit).values_list("name", flat=True), *(rule.name for rule in named_rules())})


def clean_name(name: object) -> str:
    if not isinstance(name, str):
        raise ValueError(f"A limit's name is text, not {name!r}.")
    return check_visible(name).lower()


def present_name(name: str) -> str:
    """Code may go on using the name that a limit had, until another limit takes it."""
    book = rule_cache.rulebook()
    if name in book.stored.by_name or any(rule.name == name for rule in named_rules()):
        return name
    return book.present_names.get(name, name)


def check_name(name: str) -> None:
    is_in_force = name in rule_cache.rulebook().stored.by_name  # then no query is needed
    if not is_in_force and name not in (names := limit_names()):
        raise ValueError(f"There is no limit named {name!r}. The names are: {', '.join(names) or 'none'}.")


def evaluate_everywhere(
    caller: Caller, only: str = "", *, with_plans: bool = True, past: Past | None = None
) -> Evaluation:
    """With `only`, it leaves out the limits of other names, of which there may be very many."""
    in_code = tuple(CodeRule(rule) for rule in named_rules() if only in ("", rule.name))
    target = Target(EVERYWHERE, in_code=in_code, needs_policy=True, with_plans=with_plans, only=only)
    return evaluate(caller, target, past)


def plan_is_unknown(caller: NamedCaller, evaluation: Evaluation) -> bool:
    return caller.is_guess and evaluation.plan().reason in ("default", "resolver")
