"""Seeded traffic: for each customer, the seconds at which its requests arrive."""

import random


def even(dice, window, length):
    pause = window / dice.lognormvariate(3, 0.8)
    return [pause * number for number in range(int(length / pause))]


def steady(dice, window, length):
    """Random arrivals, at a pace that differs from customer to customer."""
    return _arrivals(dice, window / dice.lognormvariate(3, 0.8), length)


def alike(dice, window, length):
    """Everyone is near the same amount, where chance decides who is refused."""
    return _arrivals(dice, window / 20, length)


def bursty(dice, window, length):
    moments = []
    for moment in _arrivals(dice, 2 * window, length):
        for _ in range(int(dice.lognormvariate(2.8, 0.8))):
            moments.append(moment := moment + dice.expovariate(300 / window))
    return [moment for moment in moments if moment < length]


def trace(kind, window, customers, windows, seed=1):
    """Pairs of a time and a customer's number, in order."""
    dice = random.Random(seed)
    return sorted(
        (moment, number) for number in range(customers) for moment in kind(dice, window, window * windows)
    )


def _arrivals(dice, pause, length):
    moments, moment = [], 0
    while (moment := moment + dice.expovariate(1 / pause)) < length:
        moments.append(moment)
    return moments
