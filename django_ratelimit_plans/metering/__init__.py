"""Quota usage that can be invoiced.

The database is the ledger: it holds what each quota counter used on each day, and its total for the period.
The store holds the running count that requests are judged by. Each mends the other.

- A worker gathers what it charges in a batch, and adds that to the ledger every few seconds (batches.py).
- It then raises each counter to the ledger's total. That restores what the store lost or never saw.
- The store notes each charge in a journal, in the same call. If a worker dies, another one adds its
  journal to the ledger (ledger.py).
"""
