"""Reports, comparisons and figures."""
