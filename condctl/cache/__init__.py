"""The one cache, which every command builds: watched, listed once, or read from files."""
