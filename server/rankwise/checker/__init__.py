"""The one way in for the command line, the language server and the debugger. Knows nothing about their protocols."""
