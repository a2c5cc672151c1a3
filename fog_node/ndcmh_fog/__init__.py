"""A fog node, which turns raw items into codes, and the Ray fleet that runs them."""
