"""Audio and sequences."""
