"""One request: evaluate which limits apply, decide in the store, finish, and respond.

Start at admit() in admission.py. This folder imports no feature; seams.py has where they plug in.
"""
