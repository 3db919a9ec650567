"""Scoring of a corpus, given as a table of pairs or two directories, into a resumable score table with a summary."""
