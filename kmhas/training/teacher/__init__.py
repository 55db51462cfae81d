"""What the default recipe learns from beside the labels: n-grams, phrases and harmless lines."""
