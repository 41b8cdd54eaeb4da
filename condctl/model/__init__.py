"""The vocabulary: conditions, targets, selectors, and the names and text in them."""
