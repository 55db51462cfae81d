"""kmhas against transformers, timed side by side. See docs/performance.md."""
