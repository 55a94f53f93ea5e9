"""One worker's share of a list: its rows come in a file, and it shares nothing with the others."""
