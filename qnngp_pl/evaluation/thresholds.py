"""Every threshold that the verdict depends on. They are conventions, the same for all runs; docs/fit.md lists them.

An effect *deviates* if its confidence interval lies outside its *tolerance*. It *agrees* only if the interval lies
inside a wider *limit*. A change here can change a stored run's verdict, and then ``VERDICT_METHOD`` must be raised.
The thresholds for the chip are in ``audit.findings``, and the predicted error of finite width comes from ``theory``.
"""

# Sample sizes

MIN_NETWORK_COUNT = 4
"""The minimum sample size of any test: the interval for a correlation divides by the sample size minus 3."""

MIN_NETWORK_COUNT_TO_AGREE = 30
"""The minimum sample size for "agrees": the intervals are large-sample approximations."""

MIN_SHAPE_NETWORK_COUNT = 20
"""The minimum sample size for skewness, kurtosis and each joint axis, as SciPy's kurtosis test needs."""

MAX_JOINT_AXIS_COUNT = 8
"""The maximum number of principal axes in the joint kurtosis. Its interval assumes far fewer axes than networks."""

MIN_NETWORKS_PER_REGRESSOR = 8
"""The minimum number of networks for each regressor of the paired test, which keeps their leverages small."""

# Error rates

TARGET_POWER = 0.95
"""The probability of the expected verdict at the required sample size. It equals the confidence level."""

MIN_P_VALUE = 1e-9
"""The smallest reported p-value: the intervals are approximate in their far tails."""

PAIRED_ALPHA_FRACTION = 0.5
"""The fraction of ``ALPHA`` for the paired test, which is the most sensitive. The marginal tests split the rest."""

PAIRED_SUBTEST_COUNT = 3
"""The paired test splits its fraction evenly between systematic errors, residual variances and alternative models."""

MEAN_ALPHA_FRACTION = 0.3
"""The fraction of a marginal test's significance level for the means, which are a main prediction."""

VARIANCE_ALPHA_FRACTION = 0.3
"""The fraction of a marginal test's significance level for the variances, which are a main prediction."""

OTHER_ALPHA_FRACTION = 0.4 / 6
"""The fraction of a marginal test's significance level for each of the six other effects. All fractions sum to 1."""

# The marginal test. Tolerances and limits also grow with the width tolerance, the error that finite width may add.

MEAN_TOLERANCE = 0.1
"""The tolerated error of a mean, in predicted standard deviations. It moves a 95% band's coverage by 0.1 points."""

MEAN_LIMIT = 0.5
"""The largest error of a mean that agrees, in standard deviations. A few hundred networks can establish it."""

VARIANCE_TOLERANCE = 0.1
"""The tolerated relative error of a variance. It changes the width of a predicted band by 5%."""

VARIANCE_LIMIT = 2.0
"""The largest factor, up or down, by which a variance that agrees is off. A few hundred networks can establish it."""

CORRELATION_TOLERANCE = 0.1
"""The tolerated error of a correlation: ``VARIANCE_TOLERANCE``, applied to the rest of the covariance matrix."""

SKEWNESS_TOLERANCE = 0.3
"""The tolerated skewness. It separates the median from the mean by 0.05 standard deviations."""

SKEWNESS_PER_WIDTH_TOLERANCE = 1.5
"""The tolerated skewness per unit of ``width_tolerance / std``: finite width skews a narrow distribution."""

KURTOSIS_TOLERANCE = 0.5
"""The tolerated excess kurtosis. A standard deviation that varies by 20% between networks causes as much."""

KURTOSIS_PER_SQUARED_WIDTH_TOLERANCE = 12
"""A standard deviation that varies between networks by a fraction e adds an excess kurtosis of 12 e²."""

KURTOSIS_LIMIT = -1.5
"""The lowest excess kurtosis that agrees. It excludes two-valued outputs, which have -2."""

# The paired test. w is the predicted error of finite width, and m the number of qubits.

SYSTEMATIC_TOLERANCE_PER_WIDTH_ERROR = 0.25
"""The tolerated systematic error as a fraction of the width error w. At m qubits it is O(1/m), and w is O(1/√m)."""

SYSTEMATIC_TOLERANCE_PER_SQUARED_WIDTH_ERROR = 2.0
"""The tolerated systematic error per largest squared width error of any step, which dominates in narrow networks."""

SYSTEMATIC_TOLERANCE_PER_DISPLACEMENT = 0.02
"""The tolerated systematic error as a fraction of the displacement. It covers an accepted signal error of 1%."""

KERNEL_STANDARD_ERROR_FACTOR = 2.0
"""The standard errors of a sampled kernel that are added to the tolerance: about 95% confidence."""

SYSTEMATIC_LIMIT_PER_DISPLACEMENT = 0.1
"""The largest systematic error that agrees, as a fraction of the displacement: half that of a rate that is 20% off."""

SYSTEMATIC_LIMIT_PER_TOLERANCE = 2.0
"""The lower bound of the systematic limit, in tolerances, so that an error within the tolerance can agree."""

RESIDUAL_VARIANCE_TOLERANCE = 1.25
"""The tolerated factor, up or down, between the residual variance and its prediction, which is of first order only."""

RESIDUAL_VARIANCE_LIMIT = 1.6
"""The largest factor by which a residual variance that agrees is off: the tolerance doubled on a log scale."""

MEASUREMENT_VARIANCE_TOLERANCE = 0.05
"""The tolerated relative error of a measurement's shot variance, which is predicted from untrained networks."""

EXCLUSION_DISTANCE = 3.0
"""The distance, in standard deviations, at which an alternative model is excluded: the conventional 3σ."""
