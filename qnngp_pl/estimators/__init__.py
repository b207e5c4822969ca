"""Regression and classification with a network or its tangent kernel, and the scikit-learn estimators."""
