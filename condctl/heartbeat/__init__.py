"""Which instances are running, which of them writes a target, and whether any still does."""
