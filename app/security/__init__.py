"""Keys, certificates, and the budget for what clients can make the server hold."""
