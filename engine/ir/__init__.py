"""Ops, nodes, graphs and symbolic sizes. It knows no file format."""
