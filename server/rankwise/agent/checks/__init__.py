"""What `--verify` does inside a rank. It starts no collective, draws no random number and writes to no tensor."""
