"""The record of quota usage in the database.

- pending.py has PendingUsage, which is usage on its way here, and its form as text.
- writing.py adds a batch or a journal to the usage lines, exactly once. Start at add_batch().
- stale_terms.py first gives that usage the right terms, if its request had missed an edit.
- references.py keeps a charge with a reference from being added twice, or lost.
- ledgers.py has UsageLedger: one account's lines and grants, in memory.
- reading.py reads ledgers together with pending usage, and recovers the journals of dead workers.

A "line" is a UsageLine. A "journal line" is something else: the text of one PendingUsage in a journal.
"""
