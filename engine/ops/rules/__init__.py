"""The rules that ops of several families share."""
