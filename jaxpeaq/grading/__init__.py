"""Mappings from model output variables (MOVs) to grades: the networks, their guards and the model registry."""
