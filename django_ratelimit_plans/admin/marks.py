"""Marking a value in a list that is not what it seems."""

from django.utils.html import format_html


def marked(value: object, problem: object) -> str:
    if not problem:
        return format_html("{}", value)
    return format_html('{} <span class="rl-bad">({})</span>', value, problem)
