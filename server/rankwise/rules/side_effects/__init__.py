"""What should happen once, and happens on every rank."""
