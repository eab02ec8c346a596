"""Lifts the shared-memory accesses of a traced kernel into the IR."""
