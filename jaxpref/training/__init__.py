"""Training: the settings, the update step, its data-parallel execution and the trainer."""
