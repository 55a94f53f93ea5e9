"""The three spiders, the queue-fed base that they share, and the base for spiders of one's own."""
