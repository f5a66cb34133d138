"""`tf.data` pipelines that are built and used up within one call."""
