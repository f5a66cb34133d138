"""How each family of ops is lowered."""
