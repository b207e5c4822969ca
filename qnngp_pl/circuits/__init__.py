"""A general circuit with its light cones and noise; the ansatz that constrains it, and its families."""
