"""Training data from a listening test: answers, listeners, folds and batches."""
