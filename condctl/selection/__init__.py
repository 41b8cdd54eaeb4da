"""Which workloads a target has, and the watches and rights that finding them takes."""
