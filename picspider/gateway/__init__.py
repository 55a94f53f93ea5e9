"""Serves the HTTP API and the dashboard. It reaches workers only through the broker."""
