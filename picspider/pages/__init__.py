"""Reads a page's markup, for its pictures and for whether its scripts add anything."""
