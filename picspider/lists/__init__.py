"""Streams users' lists of URLs as tasks, in the forms that people really save them."""
