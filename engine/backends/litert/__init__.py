"""Runs TFLite models on LiteRT, in processes that can do nothing else.

LiteRT's kernels trust their model and some of their inputs, and cannot be stopped in mid-call.
"""
