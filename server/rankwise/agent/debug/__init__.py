"""What a rank needs only in a debug session."""
