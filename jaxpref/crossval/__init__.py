"""Cross-validation: one run for each variant, fold and seed, and the tables and figures of the paper."""
