"""Checks an answer's claims and values, and a call's arguments, against what the conversation shows."""
