"""Holds all that speaks Redis. keys.py names the keys, and lua/ holds the atomic steps."""
