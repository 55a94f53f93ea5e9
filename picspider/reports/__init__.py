"""Writes the page that shows a person what a run has brought, or what a dataset holds."""
