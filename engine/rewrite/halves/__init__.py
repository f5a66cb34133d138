"""Makes float32 graphs of models that were exported in bfloat16 or float16."""
