"""The kinds of workload, and how each is read and judged."""
