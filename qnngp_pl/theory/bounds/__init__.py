"""The paper's hypotheses and bounds, evaluated for a circuit."""
