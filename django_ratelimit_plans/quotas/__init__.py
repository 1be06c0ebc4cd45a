"""Recording what is used of quotas.

A charge passes through these modules, in this order:

- metering.py makes the call to the store, and puts what was admitted in the worker's batch.
- batches.py holds that usage in memory, and has it written about every 5 seconds.
- ledger/ adds it to the usage lines in the database, from which billing/ makes statements.
- after_write.py then corrects the store's counters, and thresholds.py sends `quota_threshold`.

Besides a request, charge.py and reservations.py (with streams.py) start a charge.

The rest only read, or reset: balances.py finds what is on record for a counter, history.py gives usage by
day, and customer_limits.py reads and resets one customer's counters.
"""
