"""Encoders, tokenizers, heads and the packed forward pass."""
