"""The `warmlane` command, a module for each subcommand."""
