"""`surefoot sessions`."""
