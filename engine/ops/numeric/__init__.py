"""Special functions, linear algebra, gradients and quantisation."""
