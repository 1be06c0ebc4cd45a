"""Who has which plan, with how many seats, and for which billing periods.

- assigning.py sets and reads a customer's plan and subscription.
- schedule.py says which billing period a moment is in, across changes of the billing day.
- pricing.py lists the plans for a pricing page.
"""
