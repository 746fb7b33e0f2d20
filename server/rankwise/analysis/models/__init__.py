"""What torch, accelerate, transformers and other libraries do when a program uses them."""
