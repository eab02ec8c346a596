"""Where a search's work runs: in processes of this machine, or on a Ray cluster."""
