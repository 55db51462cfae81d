"""Lexicon, linear, fastText, CNN and BiLSTM baselines."""
