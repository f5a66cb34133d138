"""The server's life, from its first loads to its drain."""
