"""Other libraries' names, over onestream's state."""
