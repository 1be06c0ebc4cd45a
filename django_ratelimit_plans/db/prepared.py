"""PreparedQuery: a query whose SQL is built once, which takes ten times as long as running it."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.db import connections

from .queries import app_alias


class PreparedQuery:
    def __init__(self, build: Callable[..., Any]) -> None:
        """`build` takes texts to filter by, and returns a values_list() or a union of them."""
        self.build = build
        self._compiled = lru_cache(maxsize=128)(self._compile)

    def rows(self, *texts: str) -> list[Any]:
        connection = connections[app_alias()]
        sql, parameters, converters = self._compiled(connection.alias, len(texts), settings.USE_TZ)
        with connection.cursor() as cursor:
            cursor.execute(sql, [each if place is None else texts[place] for place, each in parameters])
            rows = [list(row) for row in cursor.fetchall()]
        for place, convert, column in converters:
            for row in rows:
                row[place] = convert(row[place], column, connection)
        return rows

    def _compile(self, alias: str, count: int, use_tz: bool) -> tuple[Any, ...]:
        """It builds the query for stand-ins, and notes where each of them is among the parameters."""
        places = {f"stand-in {place}": place for place in range(count)}
        compiler = self.build(*places).query.get_compiler(alias)
        sql, parameters = compiler.as_sql()
        by_place = compiler.get_converters([column for column, *_ in compiler.select])
        converters = [(place, each, column) for place, (some, column) in by_place.items() for each in some]
        return sql, [(places.get(each), each) for each in parameters], converters
