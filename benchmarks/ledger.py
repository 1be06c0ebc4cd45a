"""Filling the ledger on SQLite, far more quickly than requests could."""

from django.db import connection

ACCOUNTS = """
WITH RECURSIVE numbers (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})
INSERT INTO django_ratelimit_plans_usageaccount (id, tag, limit_key, subject)
SELECT n + 1, n, 'monthly', 'user:' || n FROM numbers
"""
LINES = """
WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {days} - 1),
days (day) AS (SELECT date('2030-01-01', '+' || n || ' days') FROM numbers)
INSERT INTO django_ratelimit_plans_usageline (account_id, counter, day, at, sequence, last_reset_at,
  period_start, period_end, amount, is_soft, grants, is_lifted, used, refunded, paid_by)
SELECT id, 'monthly', day, strftime('%s', day) * 1000, 0, 0, strftime('%s', day, 'start of month') * 1000,
  strftime('%s', day, 'start of month', '+1 month') * 1000, 100, 1, 0, 0, {used}, 0, ''
FROM django_ratelimit_plans_usageaccount, days WHERE id > {first}
"""


def add_customers(numbers, days, used_a_day):
    """Each has a soft quota of 100 a month, and uses it from 1 January 2030."""
    for sql in (ACCOUNTS, LINES):
        connection.cursor().execute(
            sql.format(first=numbers[0], last=numbers[-1], days=days, used=used_a_day)
        )
