"""Comparing the bills and the answers with what the clients saw."""

import time
from collections import Counter, defaultdict
from typing import NamedTuple

from .load import model_of
from .replay import SCALE, could_run_out, replay


class Use(NamedTuple):
    """What one call, or all the calls with one reference, took from a quota."""

    amount: int
    stages: set[int]  # it fell in one of these
    is_certain: bool  # or else any part of it may be missing


class Expected:
    """The bills that one customer may have on one quota. Where no call is in doubt, there is just one."""

    def __init__(self, customer, name, uses, may_lose_usage):
        self.customer, self.name, self.may_lose_usage = customer, name, may_lose_usage
        self.least_used = sum(use.amount for use in uses if use.is_certain)
        self.most_used = sum(use.amount for use in uses)
        self.least_by_model, self.most_by_model = Counter(), Counter()
        for use in uses:
            model = model_of(use.amount) if name == "tokens" else None
            self.least_by_model[model] += use.amount * use.is_certain
            self.most_by_model[model] += use.amount
        self.least, self.most = [], []  # for each stage, as replay() takes them
        for stage in range(len(customer.events)):
            possible = [use for use in uses if stage in use.stages]
            certain = [use for use in possible if use.is_certain and len(use.stages) == 1]
            self.least.append(sum(use.amount for use in certain) or None)
            self.most.append(sum(use.amount for use in possible) if possible else None)

    def __str__(self):
        least, most = self._replay(self.least), self._replay(self.most)
        stages = ", ".join(
            f"{event.kind} {event.value} at {event.at:.3f}, use {low or 0} to {high or 0}"
            for event, low, high in zip(self.customer.events, self.least, self.most, strict=True)
        )
        return f"{least}{f' to {most}' * (most != least)} ({stages})"

    def allows(self, bill, by_model):
        if by_model.total() != bill.used or not self.least_by_model <= by_model <= self.most_by_model:
            return False
        if not self.least_used <= bill.used <= self.most_used:
            return False
        fewest_left = self._replay(self.most).credits_left
        for uses in self._ways_to_use(bill.used):
            right = self._replay(uses)
            # The store's counter may have kept what the ledger has lost, and usage() goes by both.
            if self.may_lose_usage and fewest_left <= bill.credits_left <= right.credits_left:
                right = right._replace(credits_left=bill.credits_left)
            if bill == right:
                return True
        return False

    def events_that_count(self):
        """Those without which the bill would be another, so that the audit would notice their loss."""
        events, bill = self.customer.events, self._replay(self.most)
        return {
            (self.customer, event)
            for event in events
            if replay(self.name, [None if each is event else each for each in events], self.most) != bill
        }

    def _replay(self, uses):
        return replay(self.name, self.customer.events, uses)

    def _ways_to_use(self, total, stage=0):
        """Each way in which the stages from that one on can add up to the total."""
        if stage == len(self.most):
            yield ()
            return
        least_later, most_later = (sum(filter(None, each[stage + 1 :])) for each in (self.least, self.most))
        low = max(self.least[stage] or 0, total - most_later)
        high = min(self.most[stage] or 0, total - least_later)
        options = [*range(high, low - 1, -1)] if self.most[stage] is not None else []
        # A call that came to nothing may or may not have had a debt paid out of a larger amount.
        for used in options + [None] * (low == 0):
            for rest in self._ways_to_use(total - (used or 0), stage + 1):
                yield used, *rest


class Witness(NamedTuple):
    """Reads the calls of one fault, or of one pair, for what they prove."""

    all_calls: list
    may_cut_off: bool  # an admitted call, as only a kill can; a stopping server drops those it has not begun
    may_lose_usage: bool
    survivors: set[str]

    def expected(self, customers):
        uses = defaultdict(list)
        for call in self.all_calls:
            if call.status or self.may_cut_off:
                is_certain = bool(call.status) and (call.worker in self.survivors or not self.may_lose_usage)
                for name in SCALE:
                    uses[call.customer, name].append(Use(call.cost(name), set(call.stages), is_certain))
        # A reference has a row in the database, so it is billed once even where other use may be lost.
        for calls in self.references():
            possible = self._firsts(calls) or [call for call in calls if call.is_in_doubt]
            if stages := {stage for call in possible for stage in call.stages}:
                uses[calls[0].customer, "tokens"].append(Use(calls[0].work.tokens, stages, True))
        return [
            Expected(customer, name, uses[customer, name], self.may_lose_usage)
            for customer in customers
            for name in SCALE
        ]

    def references(self):
        """The calls with each reference, in the order in which they ended."""
        found = defaultdict(list)
        for call in self.all_calls:
            if call.work.reference:
                found[call.work.reference].append(call)
        return list(found.values())

    def to_retry(self):
        """A call for each reference of which nobody knows whether it has been charged."""
        return [
            calls[0]
            for calls in self.references()
            if all(call.charged is None for call in calls) and any(call.is_in_doubt for call in calls)
        ]

    def drawn(self):
        drawn = Counter()
        for first, *later in self.references():
            drawn["references"] += 1
            drawn["repeats"] += sum(call.charged is False for call in later)
            drawn["retries after a cut-off"] += first.status is None and bool(later)
            drawn["retries after a failure"] += first.status == 424 and bool(later)
        drawn["calls overtaken by an event"] = sum(len(call.stages) > 1 for call in self.all_calls)
        return drawn

    def wrong_answers(self, usual):
        """No fault may fail a request, refuse a customer who cannot have run out, or forget a reference."""
        wrong = Counter(
            (call.customer, call.status or "no answer")
            for call in self.all_calls
            if call.status not in usual
            and not (call.status in (409, 429) and could_run_out(call.customer.events[: call.stages.stop]))
        )
        mistakes = [f"{customer} got {status}, {times} times" for (customer, status), times in wrong.items()]
        for calls in self.references():
            firsts, is_repeated = len(self._firsts(calls)), any(call.charged is False for call in calls)
            if firsts > 1 or (is_repeated and not firsts and not any(call.is_in_doubt for call in calls)):
                mistakes.append(f"{calls[0].work.reference} of {calls[0].customer} was new {firsts} times")
        return mistakes

    def _firsts(self, calls):
        return [call for call in calls if call.charged]


def audit(office, expected, seconds=30):
    """Returns the sums of the bills, and the mistakes.

    What only a worker has a note of comes with its next write. No traffic helps that along.
    """
    deadline, bills, models, wrong = time.monotonic() + seconds, {}, {}, expected
    while True:
        bills |= office.bills({each.customer.subject for each in wrong})
        pairs = [(each, bills[each.customer.subject, each.name]) for each in expected]
        models |= {each: office.by_model(each.customer.subject, each.name) for each in wrong}
        wrong = {each: bill for each, bill in pairs if not each.allows(bill, models[each])}
        if not wrong or time.monotonic() > deadline:
            mistakes = [
                f"{each.name} of {each.customer}: {bill} {models[each]}, not {each}"
                for each, bill in wrong.items()
            ]
            return sum((Counter(bill._asdict()) for _, bill in pairs), Counter()), mistakes
        time.sleep(0.5)
