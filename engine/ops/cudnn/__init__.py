"""cuDNN's recurrent layers, which exports from a machine with a GPU hold."""
