"""From a directory to a model that is ready to call."""
