"""HTTP and gRPC. They move bytes, and leave the rest to the pipeline."""
