"""Holds the item pipelines, in order: check, (yours), store, backup, Bloom mark, JSON export."""
