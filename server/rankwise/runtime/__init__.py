"""Running jobs: starts them, gathers evidence from their ranks, and explains it. Knows nothing of DAP or debugpy."""
