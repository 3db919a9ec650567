"""Input of listening test results."""
