"""Whether a plan, credits or a cap would have any effect on a customer. What would have none is refused."""

from ..core.subjects import is_user_id
from ..identity.caller import NamedCaller, is_key_of
from ..identity.subjects import find_user
from ..rules.everywhere import check_name
from .standing import Standing


def check_is_no_member(customer: NamedCaller, advice: str) -> None:
    if customer.is_only_a_member:
        raise ValueError(f"{customer.named.id} spends the allowance of {customer.subject.id}. {advice}")


def check_exists(customer: NamedCaller) -> None:
    if is_user_id(customer.named.id) and not (customer.user or find_user(customer.named.id)):
        raise ValueError(f"There is no {customer.named.id}.")


def check_has_quota(customer: NamedCaller, name: str, what: str) -> None:
    """`what` is that which only a quota has, such as "credits"."""
    check_name(name)
    check_exists(customer)
    standing, subject = Standing(customer, name), customer.named
    stored = standing.evaluation.book.stored
    own = [rule for rule in standing.rules if rule.name == name and rule.spec and not rule.shadow]
    rule = next(iter(own or stored.by_name.get(name, [])), None)
    if rule is None or not (rule.algorithm == "quota" if own else name in stored.quota_windows):
        raise ValueError(f"The limit {name!r} is not a quota for {subject.id}, and only a quota has {what}.")
    check_is_no_member(customer, f"Only that can have {what}.")
    if not is_key_of(rule.per.text, subject):
        raise ValueError(
            f"The quota {name!r} counts per {rule.per.text}, so {subject.id} has no counter on it."
        )
