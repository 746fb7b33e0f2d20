"""What a piece of code may do, worked out without running it. That decides what is followed."""
