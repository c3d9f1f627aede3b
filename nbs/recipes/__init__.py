"""The recipes: the values that each method's settings have, at each scale and on each named data set."""
