"""The rules and formats. Nothing here awaits, reads a clock or a file, or logs."""
