"""Time alignment: estimation of the test's delay at each reference sample, and reading of the aligned pair.

Start with `search.py`. Times and delays are in samples at 48 kHz unless stated, and a late test has a positive delay.
"""
