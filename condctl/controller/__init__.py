"""`condctl run`: watches feed a queue of keys, the judge takes each, and sinks get the result."""
