"""Where an assessment goes: the status, the log, metrics, Events and the checkpoint."""
