"""`layoutsmt benchmark`: tests on a GPU, then tuning and timing beside the peers."""
