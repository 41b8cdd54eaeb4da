"""From a target's workloads to its conditions."""
