"""Says which versions exist, and whether their files are whole."""
