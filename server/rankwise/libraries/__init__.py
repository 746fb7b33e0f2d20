"""What the calls of torch, accelerate, transformers and their kin do: one table per library, no logic."""
