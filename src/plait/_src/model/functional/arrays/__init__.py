"""The arrays that a function gets inside `grad` and its relatives, and the table of what NumPy can do with them."""
