"""The three spiders, and the queue-fed base that they share."""
