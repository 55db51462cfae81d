"""The six metrics, their breakdowns and their intervals."""
