"""The command line: it parses, calls one command, and prints."""
