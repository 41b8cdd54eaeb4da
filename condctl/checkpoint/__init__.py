"""What a restart needs to remember: its format, its Leases, and how a target gets it back."""
