"""The language server. It only translates between the protocol and the checker, and decides nothing about code."""
