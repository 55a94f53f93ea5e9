"""Runs one worker's part of a list, whose rows come in a file. Parts share nothing."""
