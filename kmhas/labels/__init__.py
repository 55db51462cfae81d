"""From cells to label spaces, and maps between spaces."""
