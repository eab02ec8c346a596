"""Front ends, each of which builds the IR from one kind of input: `toml` and Triton's `ttgir`."""
