"""The peripheral ear models and the pre-processing of their patterns (BS.1387 Annex 2, §2 and §3).

Patterns have the shape [frames, signal, channels, bands]. Signal 0 is the reference and signal 1 is the test.
"""
