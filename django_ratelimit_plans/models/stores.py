"""The tables of the database store, which reads and writes them with SQL of its own.

On SQLite they stay empty, as the store keeps the same tables in a file of its own.
"""

from django.db import models

from .base import Record


class StoreRow(Record):
    id = models.CharField(primary_key=True, max_length=64)
    expires = models.BigIntegerField(db_index=True)  # in milliseconds; the store deletes the row after that

    class Meta(Record.Meta):
        abstract = True


class Counter(StoreRow):
    state = models.TextField()  # the algorithm's state, as JSON


class IndexEntry(StoreRow):
    name = models.CharField(max_length=64, db_index=True)  # of the index
    entry = models.TextField()


class JournalLine(StoreRow):
    journal = models.CharField(max_length=64, db_index=True)
    note = models.TextField()
    amount = models.BigIntegerField()
