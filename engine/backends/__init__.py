"""Turns graphs into plans, whose regions run on a fast back end."""
