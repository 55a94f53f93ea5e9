"""Has the nodes of a Ray or Spark cluster read and fetch one list, for `download --on`."""
