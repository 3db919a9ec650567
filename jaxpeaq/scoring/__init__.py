"""Scoring of pairs of files: workers prepare segments, and executors score them. Start with `pipeline.py`."""
