"""What every Beam graph here shares: the runner, the step wrapper and the reading transform."""
