"""Users' lists of URLs, in the forms that people really save them, streamed as tasks."""
