"""Anthropic Messages, as a server speaks it."""
