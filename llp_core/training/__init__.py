"""The one recipe from bags and settings to a finished model, and the two sources of its rows."""
