"""Whether a status needs a write, the body of that write, and the one module that sends it."""
