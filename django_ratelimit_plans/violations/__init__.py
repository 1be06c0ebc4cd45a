"""The violation log."""
