"""Converts a scan to a normalized image without padding, couch, bowel gas, contrast agent or bias field."""
