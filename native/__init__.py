"""The compiled parts. `binding` opens the kernels; the others are Python modules."""
