"""One worker's life: taking tasks from the queue, holding them, and concluding each once."""
