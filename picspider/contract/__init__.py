"""What callers rely on: tasks, records and result codes. Imports nothing else of ours."""
