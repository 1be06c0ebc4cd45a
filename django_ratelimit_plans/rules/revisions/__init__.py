"""Keeping every change to the rules, and putting one back.

The rules are compared with how they were last seen, so a change is kept however it was made. Rows go by their
primary key, which is how a rename is told from a delete, and how a deleted limit gets its traffic back.
"""
