"""Evaluation of measured outputs against the theory. The entry point is ``ensemble.evaluate_ensemble``.

``observations`` holds the measurements, and ``plan`` their predictions. ``marginal`` and ``paired_test``
estimate the differences. ``verdict`` applies the ``thresholds``, and ``results`` holds the outcome.
"""
