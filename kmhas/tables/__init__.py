"""From bytes or objects to rows, and back. It knows no labels."""
