"""Which limits of two states are the same one to customers. They are if they have the same counters."""

from django.utils.translation import gettext

from ..renaming import former_names_of
from .states import CannotPutBack, State, Values


def settle_names(present: State, wanted: State) -> tuple[dict[str, str], State]:
    """Returns each name that changes with its new one, and the state with one name for each set of counters.

    An undo may put back a row from before a rename, or leave one that was added after it.
    """
    now, then = ({key: row for key, row in each.items() if key[0] == "limits"} for each in (present, wanted))
    by_counter = {_counter(row): row for row in now.values()}
    # A name that is being put back wins, then one that a row has now, and last that of a deleted row.
    keys = sorted(then, key=lambda key: (key not in now, now.get(key, {}).get("name") == then[key]["name"]))
    names: dict[str, str] = {}
    for key in keys:
        names.setdefault(_counter(then[key]), then[key]["name"])

    renames = {row["name"]: names[each] for each, row in by_counter.items() if each in names}
    # A limit that shared its name with a decorator got new counters as it was renamed.
    for key in now.keys() & then.keys():
        if then[key]["name"] in now[key]["former_names"].split() and _counter(then[key]) not in by_counter:
            renames.setdefault(now[key]["name"], then[key]["name"])
    old_names = {new: old for old, new in renames.items()}
    by_name, naming = {row["name"]: row for row in now.values()}, dict[str, Values]()
    for counter, name in sorted(names.items(), key=lambda each: each[0] not in by_counter):
        if name in naming and counter in by_counter:
            text = gettext("Another limit has been called “%(name)s” since. Rename that one first.")
            raise CannotPutBack(text % {"name": name})
        naming.setdefault(name, _naming(name, counter, by_name.get(old_names.get(name, "")), then))
    settled = {key: row | naming[names[_counter(row)]] for key, row in then.items()}
    return {old: new for old, new in renames.items() if old != new}, wanted | settled


def _counter(limit: Values) -> str:
    return str(limit["counter_name"] or limit["name"])


def _naming(name: str, counter: str, present: Values | None, wanted: State) -> Values:
    """Code may have come to use the present name, so that stays among the former ones."""
    if present and (present["name"], _counter(present)) == (name, counter):
        return {field: present[field] for field in ("name", "counter_name", "former_names")}
    row = present or next(row for row in wanted.values() if _counter(row) == counter)
    return {
        "name": name,
        "counter_name": "" if counter == name else counter,
        "former_names": former_names_of(name, row["name"], row["former_names"]),
    }
