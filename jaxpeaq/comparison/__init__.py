"""Analysis of a score table: paired differences, rate-quality curves, and agreement with listeners' ratings."""
