"""One verdict for a job of several nodes, whose watchers talk through a shared folder. docs/nodes.md has the rules."""
