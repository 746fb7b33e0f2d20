"""One debug session over a job's ranks. Only this package speaks the Debug Adapter Protocol."""
