"""Benchmarks and the fault drill. docs/performance.md has their commands and current figures."""
