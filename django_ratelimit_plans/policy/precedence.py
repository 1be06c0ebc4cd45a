"""Among the limits of one name, which one applies.

The subject's override wins, then the plan's limit, then the one for everyone, then the one in code.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .rule import Rule
from .subjects import Overrides


class CodeRule(NamedTuple):
    """A decorator's limit, and what one request costs it."""

    rule: Rule
    cost: int = 1


class Selection(NamedTuple):
    """Everything that decides a request's limits. Requests with equal selections share one LimitSet."""

    names: tuple[str, ...] = ()  # of the stored limits on the request's endpoints
    cost: int = 1  # for the stored limits that count cost
    in_code: tuple[CodeRule, ...] = ()
    preflight: bool = False
    identified: bool = True
    plan: str | None = None
    anonymous: bool = False
    quota_day: int | None = None
    overrides: Overrides = ()
    member_overrides: Overrides = ()  # those of the user, inside an organisation
    # Where plans' limits are lifted: the names whose counter the caller's plan fills on other views.
    counted_apart: tuple[str, ...] = ()


class StoredLimits:
    """The stored limits that are not off, by name."""

    def __init__(self, rules: Iterable[Rule], authenticated_default: str | None) -> None:
        self._authenticated_default = authenticated_default
        self.by_name: dict[str, list[Rule]] = {}
        self._by_plan: dict[tuple[str, str | None, bool], Rule] = {}
        for rule in rules:
            self.by_name.setdefault(rule.name, []).append(rule)
            self._by_plan[rule.name, rule.plan, rule.shadow] = rule

    def choose(self, selection: Selection) -> list[Rule]:
        """The rules that apply, unlimited ones included."""
        rules = self.for_plan(selection.names, selection.plan, selection.anonymous)
        if not selection.identified:
            rules = [rule for rule in rules if not rule.per.needs_identity]
        stored_names = {rule.name for rule in rules if not rule.shadow}
        rules += [
            rule for rule, _ in selection.in_code if not rule.is_replaceable or rule.name not in stored_names
        ]
        rules = self._with_overrides(rules, selection.overrides, selection.names)
        if selection.member_overrides:  # they replace the member's own share, and never the pool
            own = [rule for rule in rules if rule.per.text == "user"]
            shared = [rule for rule in rules if rule not in own]
            rules = shared + self._with_overrides(own, selection.member_overrides, ())
        return rules

    def for_everyone(self, names: Iterable[str]) -> tuple[str, ...]:
        """Those of the names that have a limit with no plan."""
        return tuple(name for name in names if any(rule.plan is None for rule in self.by_name[name]))

    def for_plan(self, names: Iterable[str], plan: str | None, anonymous: bool) -> list[Rule]:
        """For each name, the limit that wins on this plan, and the shadow limits that would if enforced."""
        rules = []
        for name in names:
            ranking: list[str | None] = [plan, None] if plan else [None]
            if anonymous and self._authenticated_default:  # or a customer could escape a limit by logging out
                ranking.insert(-1, self._authenticated_default)
            shadows = []
            for each in ranking:
                if shadow := self._by_plan.get((name, each, True)):
                    shadows.append(shadow)
                if winner := self._by_plan.get((name, each, False)):
                    rules.append(winner)
                    break
            rules += shadows
        return rules

    def _with_overrides(self, rules: list[Rule], overrides: Overrides, names: Sequence[str]) -> list[Rule]:
        for name, rate, only_raises in overrides:
            same_name = self.by_name.get(name, [])
            replaced = [
                rule for rule in rules if rule.name == name and not rule.shadow and rule.is_replaceable
            ]
            if only_raises and all(rule.allows_more_than(rate) for rule in replaced):
                continue
            # If the subject's plan lacks the limit, another plan's supplies the key and the algorithm.
            templates = replaced or (same_name[:1] if name in names else [])
            default_algorithm = next((rule.algorithm for rule in same_name if rule.spec), "")
            # Its shadow limits go too, since enforcing them would not touch this subject.
            rules = [
                rule for rule in rules if rule not in replaced and not (rule.shadow and rule.name == name)
            ]
            rules += [rule.overridden(rate, default_algorithm) for rule in templates]
        return rules
