"""Total: what an account has used in its latest cycle.

While use goes on under the same terms, a write only adds to it, and reads no earlier day. It also seeds a
counter and corrects one that is behind.
"""

from typing import NamedTuple

from ..core.terms import Terms
from .entries import Use


class Total(NamedTuple):
    counter: str = ""
    terms_id: int = 0  # of the latest line
    counts_from: int = 0
    used: int = 0
    refunded: int = 0
    ends_at: int = 0  # from then on, no line so far bears on the bill
    # The time of the latest line when the lines last had to be read, as after a new plan or a reset. It is 0
    # if the whole period has had the same terms, and no credits.
    changed_at: int = 0

    def plus(self, use: Use) -> "Total | None":
        """None if the use may do more than add: it has other terms, or it comes before a change."""
        entry, terms = use.entry, use.entry.terms
        total = self.under(entry.counter, terms)
        if not total or entry.at <= total.changed_at or entry.paid_by or use.may_be_corrected:
            return None
        if max(use.counts_from, terms.period_start) != total.counts_from:
            return None
        counter, terms_id, counts_from, used, refunded, *times = total
        return Total(
            counter, terms_id, counts_from, used + use.amount, refunded - use.amount * entry.is_refund, *times
        )

    def under(self, counter: str, terms: Terms) -> "Total | None":
        """This total if it is for those terms, or an empty one for a period that inherits nothing."""
        if (self.counter, self.terms_id) == (counter, terms.id):
            return self
        # Credits outlast a period, and so does what is owed where the amount is 0.
        if self.ends_at <= terms.period_start and terms.amount and not terms.grants:
            return Total(counter, terms.id, terms.period_start, 0, 0, terms.period_end)
        return None
