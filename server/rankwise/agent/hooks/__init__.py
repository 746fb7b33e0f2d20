"""Every change that the agent makes to the libraries that a program imports."""
