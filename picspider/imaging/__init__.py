"""Recognises, decodes, filters and resizes pictures."""
