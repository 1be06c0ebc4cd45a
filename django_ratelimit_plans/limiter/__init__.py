"""One request: evaluate which limits apply, decide in the store, finish, and respond.

Start at admit() in admission.py. This folder imports no feature; hooks.py has where they plug in.

A limit takes these forms on its way to the store:

    Limit           a row in the database; or CodeLimit, a decorator's arguments
    Rule            either of those, parsed
    CompiledLimit   a rule with its cost and period, for all callers on one plan; a LimitSet holds several
                    bind() gives a copy with one customer's period, seats, credits and cap
    Check           a compiled limit on one caller's counter
"""
