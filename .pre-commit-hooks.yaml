- id: rankwise
  name: rankwise
  description: Finds what breaks PyTorch training on several GPUs
  entry: rankwise check
  language: python
  types_or: [python, jupyter]
  # One process reads the project once, and uses all cores itself.
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
