"""Injects faults under load, singly and in pairs, and compares each bill with a replay of what clients saw.

kinds.py has the faults, and run.py puts a site through them. Meanwhile load.py makes the calls, and office.py
changes the customers' terms. replay.py says what each bill must be, and audit.py compares.
"""
