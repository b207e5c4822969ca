"""Measured bits against the simulator: the chip's real noise.

``records`` holds the bits, and ``aggregation`` reduces them to means. ``noise_fit`` fits the noise that is constant
over a run, and ``job_residuals`` measures the residuals of each job. ``findings`` compares both with thresholds, and
``audit`` gives the chip's verdict. All of it uses single circuits and never the training trajectory, so it cannot
absorb a failure of the theory.
"""
