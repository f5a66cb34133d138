"""Tries a version on copies of real requests: as a shadow, or before it takes traffic."""
