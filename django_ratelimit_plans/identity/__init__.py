"""Who is calling: the address, the subject, and the value of the key that a limit counts by."""
