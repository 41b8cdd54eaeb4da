"""Whether conditions need a write, and the body of that write."""
