"""Batched scoring, the predictor and export."""
