"""The wiring: watches feed a queue, and the queue feeds the reconciler."""
