"""One run of `download` or `push`: from a list, through a plan, to an account of every row."""
