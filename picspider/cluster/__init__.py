"""`download --on`: one list, read and fetched by the nodes of a Ray or Spark cluster."""
