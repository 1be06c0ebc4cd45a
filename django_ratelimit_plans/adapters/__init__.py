"""Everything that inspects or patches a view of Django, DRF or Ninja, or a test runner.

tests/adapters/test_private_names.py fails if an undocumented name that we rely on moves. Lower layers need
two more such names, which it covers too: in identity/requests.py and in stores/config.py.
"""
