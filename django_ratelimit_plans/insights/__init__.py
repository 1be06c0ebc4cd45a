"""What support and product owners are shown: violations, customers, traffic, and explain.

While requests run, observer.py notes each one and violations.py logs the refusals. The admin's pages and the
commands later read what those two have stored.
"""
