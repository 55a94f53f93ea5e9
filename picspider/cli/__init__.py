"""The `picspider` command: one file for each subcommand."""
