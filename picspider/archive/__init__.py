"""Verifies, exports and deletes what has been stored, and indexes its records."""
