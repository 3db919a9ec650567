"""Per-frame distortions, and their pooling into model output variables (BS.1387 Annex 2, §4 and §5)."""
