"""Training runs: the run directory, its checkpoints, the learning curves and the test result."""
