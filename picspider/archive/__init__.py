"""Working with what has been stored: verifying it, exporting it, and indexing its records."""
