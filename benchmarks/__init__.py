"""Measures picspider and drills it with faults. docs/performance.md has the commands."""
