"""A customer's own cap on overage. bill.py applies it."""

from ..db.queries import write_despite_race
from ..identity.caller import NamedCaller
from ..models import Limit, OverageCap
from ..models.base import primary
from ..rules.everywhere import check_name
from ..rules.keys import key_of
from .payers import check_has_quota


def set_cap(customer: NamedCaller, name: str, amount: int | None) -> None:
    """It is kept across plans, so one whose quota is hard for now can have a cap too."""
    key = key_of(name)
    rows = primary(OverageCap).filter(subject=customer.named.id, limit_key=key)
    if amount is None:
        if not rows.delete()[0]:  # its limit may have been deleted
            check_name(name)
        return
    check_has_quota(customer, name, "overage")
    if not primary(Limit).filter(name=name, mode="soft").exists():
        raise ValueError(f"The quota {name!r} is soft on no plan, so it has no overage to cap.")

    def write() -> None:
        row = rows.first() or OverageCap(subject=customer.named.id, limit_key=key)
        if row.amount != amount:
            row.amount = amount
            row.save()

    write_despite_race(write)
