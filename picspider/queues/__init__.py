"""What a worker asks of a queue, and the queue that lives in its own memory."""
