"""Blocks and bans. gate.py refuses their callers, and banning.py counts responses and starts bans."""
