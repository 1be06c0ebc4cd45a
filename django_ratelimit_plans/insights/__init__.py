"""What support and product owners are shown: violations, customers, traffic, and explain.

observer.py and violations.py hear of requests. The rest reads what they have stored.
"""
