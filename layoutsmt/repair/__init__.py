"""The steps of `fix`. A candidate is judged by writing it into the spec and verifying that."""
