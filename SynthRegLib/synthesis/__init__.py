"""Cross-modality image synthesis by structured random forests with auto-context."""
