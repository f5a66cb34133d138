"""What runs in an interpreter's process.

That imports this folder as a package of its own, so that it starts without the rest of the engine.
"""
