"""Shifted-circuit estimators, shot budgets and gradient descent over an ensemble."""
