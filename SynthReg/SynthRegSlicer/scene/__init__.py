"""Conversions between MRML nodes and the library's types."""
