"""The reconcilers of the other commands, which give their results to a terminal."""
