"""The recovery grid: planted truth under every kind of report, and whether the default method finds it."""
