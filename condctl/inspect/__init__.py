"""One-off looks at a cluster or a file, for the commands that look once and exit."""
