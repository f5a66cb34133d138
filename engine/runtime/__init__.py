"""A loaded model, as its callers see it."""
