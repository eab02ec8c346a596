"""Where a search's work runs: in this process, in others of this machine, or on Ray."""
