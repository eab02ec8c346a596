- id: layoutsmt
  name: layoutsmt verify
  description: Proves the claims of layout specs and of Triton's IR, and traces the specs' kernels.
  entry: layoutsmt verify --changed
  language: python
  # NVIDIA has no wheels for macOS, where the hook must still install.
  additional_dependencies: ['.[cuda] ; sys_platform != "darwin"']
  files: \.(layout\.toml|ttgir|cuh?|ptx|npy|cc?|hh?|[chit](pp|xx)|tcc|in[cl]|def|rsp|json)$
  # Several changed files may lead to one spec.
  require_serial: true
