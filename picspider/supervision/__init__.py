"""Starts the processes of `serve` and `download`, keeps them alive, and stops them."""
