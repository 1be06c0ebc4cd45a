"""Login protection. backends.py starts an Attempt for each call to authenticate()."""
