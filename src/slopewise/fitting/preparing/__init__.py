"""From what the user passed to a `Problem`: the columns' roles, the usable rows and the recipe."""
