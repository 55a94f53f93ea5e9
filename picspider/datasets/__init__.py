"""Writes and reads datasets: their samples, their shards, and the catalog of what they hold."""
