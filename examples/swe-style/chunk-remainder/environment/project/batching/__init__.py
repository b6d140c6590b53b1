def chunks(items, size):
    """Split a list into lists of at most `size` items."""
    return [items[start : start + size] for start in range(0, len(items) - size + 1, size)]
