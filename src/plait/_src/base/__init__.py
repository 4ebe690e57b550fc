"""What every layer needs: errors and their places, checks of arguments, and files."""
