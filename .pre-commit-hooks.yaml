- id: layoutsmt
  name: layoutsmt verify
  description: Proves the claims of layout specs and of Triton's IR.
  entry: layoutsmt verify
  language: python
  files: \.(layout\.toml|ttgir)$
