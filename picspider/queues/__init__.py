"""Defines what a worker asks of a queue, and holds the queue that lives in its own memory."""
