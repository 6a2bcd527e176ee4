"""Playing episodes into a dataset."""
