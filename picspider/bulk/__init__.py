"""Runs `download` and `push`, from a list, through a plan, to an account of every row."""
