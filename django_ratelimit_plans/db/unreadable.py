"""Reading rows of which some may hold a value that Python does not have, such as the year 10000."""

from typing import Any

from django.db import DataError

# What drivers and Django's converters raise for such a value.
VALUE_ERRORS = (DataError, ValueError, TypeError, OverflowError, AttributeError)


def split_readable(rows: Any) -> tuple[list[Any], dict[int, Exception]]:
    """The rows that can be read, and the error of each of the others by its primary key.

    One such value fails a whole query, so the rows are halved until it is alone.
    """
    try:
        return list(rows.all()), {}
    except VALUE_ERRORS as error:
        pks = list(rows.values_list("pk", flat=True).order_by("pk"))
        if len(pks) < 2:
            return [], dict.fromkeys(pks, error)
    middle = pks[len(pks) // 2]
    lower, lower_errors = split_readable(rows.filter(pk__lt=middle))
    upper, upper_errors = split_readable(rows.filter(pk__gte=middle))
    return lower + upper, lower_errors | upper_errors
