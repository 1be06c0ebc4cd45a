"""Login protection."""
