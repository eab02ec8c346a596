"""The subcommands of `layoutsmt search`."""
