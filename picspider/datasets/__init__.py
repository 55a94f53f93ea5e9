"""Datasets: their samples, their shards, and packing what workers have spooled."""
