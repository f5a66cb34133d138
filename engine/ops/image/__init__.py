"""Image files, colours and boxes."""
