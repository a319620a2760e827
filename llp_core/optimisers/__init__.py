"""Minimising a given loss and penalty: in memory by L-BFGS, or from TFRecords by Adam."""
