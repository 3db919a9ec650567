"""Pretrained encoder weights: PANNs' published checkpoint, or a conversion of it."""
