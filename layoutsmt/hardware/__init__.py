"""Architectures and instructions as data, each rule beside its evidence."""
