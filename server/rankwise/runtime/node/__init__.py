"""The processes of a job on this machine: starting them, talking to their agents, and ending them."""
