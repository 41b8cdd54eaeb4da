"""Removes what a stopped install has left in the cluster. Start reading at procedure.py."""
