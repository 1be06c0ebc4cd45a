"""Everything that inspects or patches a view of Django, DRF or Ninja. Start at decision_point.py.

tests/adapters/test_private_names.py fails if an undocumented name that we rely on moves, here or elsewhere.
"""
