"""Everything that inspects a view, or patches or uses a private name of Django, DRF, Ninja or a test runner.

tests/adapters/ has a test for each of those names, which fails if the name moves.
"""
