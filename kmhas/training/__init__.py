"""The loop, the step, the optimizer and resume."""
