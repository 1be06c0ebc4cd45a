"""Working out who pays for the usage that quotas/ has recorded.

From usage lines to a statement:

- bill.py splits each line into included, credits, overage and owed. It is pure, and nothing else decides
  that.
- period_bills.py adds those splits up by billing period.
- statements.py stores the sums of each period that has ended. Only there is a bill ever stored.

Around those:

- credits.py grants and revokes credits, and sets a customer's cap on overage.
- export.py writes usage as CSV.
- usage.py is behind usage() and the usage endpoint (views.py and drf_view.py).
- joining.py merges the records of two limits that come to have one name.
- wrong_quotas.py finds usage that was recorded under a mistaken quota, undoing.py stores a correction for
  it, and corrections.py applies that on the way to bill().

A request only records how much was used and under which plan. The bill is worked out from that record when
it is asked for, so it is the same whether or not requests overlap, and whether or not Redis was up.
"""
