"""The paper's preparation of Criteo, done with other tools. Each runs as `python -m ... FILE OUT [FOLDS]`."""
