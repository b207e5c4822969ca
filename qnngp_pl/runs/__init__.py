"""Planning, execution, storage and results of runs.

``planning`` builds an ``Experiment`` from a config, ``execution`` runs it, ``storage`` persists it, and ``results``
loads it as a ``Run``.
"""
