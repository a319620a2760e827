"""Sources, Beam transforms, the stage driver and the command line."""
