"""What every Beam job shares: its list of phases, the two forms in which they run, and the runner."""
