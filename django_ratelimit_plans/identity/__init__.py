"""Who is calling: the address, the subject, and the key that a limit counts by."""
