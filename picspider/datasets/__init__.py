"""Datasets: their samples, their shards, and the catalog that says what they hold."""
