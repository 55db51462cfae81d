"""One optimizer step, and the choice of its fastest path that is right on this machine."""
