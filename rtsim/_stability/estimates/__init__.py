"""What can be said of the growth far out where there is no proof."""
