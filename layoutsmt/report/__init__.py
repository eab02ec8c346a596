"""Plain records of a run's results, and the formats that they are shown in."""
