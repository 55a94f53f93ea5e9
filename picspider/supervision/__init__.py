"""The processes that `serve` and `download` start, keep alive and take with them."""
