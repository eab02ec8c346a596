"""What a kernel computes. A problem that exists is valid: its constructor has checked it."""
