"""One reader for each image format. Each gives the pixels that TensorFlow's reader gives."""
