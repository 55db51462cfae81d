"""One file a command; the only place that knows Hydra."""
