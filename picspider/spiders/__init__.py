"""Holds the three spiders, their queue-fed base, and the base for spiders of one's own."""
