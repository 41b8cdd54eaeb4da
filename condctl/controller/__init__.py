"""The controller that every command runs, and the manager and reconciler that make it `run`."""
