"""Takes tasks from the queue, holds them, and concludes each once."""
