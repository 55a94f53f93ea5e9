"""Holds small tools for asyncio, which do calls in groups and stop tasks."""
