"""The process's share of the machine."""
