"""Settings, and TensorFlow Serving's config files."""
