"""The ops that rewrites and fast back ends know. Each has one spelling."""
