"""Frozen corpora: reading them, their splits, and which rows a model has met."""
