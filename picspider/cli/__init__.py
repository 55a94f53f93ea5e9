"""Holds the `picspider` command, with one file for each subcommand."""
