"""What GPUs do, as data: architectures, the bank rule, instructions and occupancy."""
