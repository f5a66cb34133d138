"""Each front end reads a format, and gives graphs of core and library ops."""
