"""Defines what callers rely on: tasks, records and result codes. It imports no other package."""
