"""The commands that look at one model, without serving it."""
