"""The command line. One module per command; it only parses arguments and prints."""
