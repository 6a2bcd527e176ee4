"""Any Gymnasium space, read as padded numbers."""
