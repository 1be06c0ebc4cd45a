"""Recording what is used of quotas, and deriving the bill from it.

A request decides only whether to admit, by one counter in the store, and notes how much it has used
(recording.py). The note goes into the worker's batch (batches.py) and into the store's journal (journals.py),
so that either can die. Every few seconds it is added to the usage lines in the database (ledger.py).

Who pays is never stored. bill() works it out from the lines and the grants whenever it is needed: for
history, for usage(), for thresholds, and for the ceiling up to which a counter admits. A statement is a
copy of its sums for one billing period, taken when that is closed (closing.py).
"""
