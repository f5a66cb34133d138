"""Variables, tables and checkpoints."""
