"""The mean of an infinitely wide ensemble as a regression, with error bars for labels, at any number of rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from qnngp_pl import limits
from qnngp_pl.circuits.ansatz import FLOAT_BYTES, Ansatz
from qnngp_pl.circuits.noise import apply_chip_noise
from qnngp_pl.estimators.spectral_filters import LeaveOneOutValidator, Regularizer, RidgeFilter
from qnngp_pl.hardware.chip import Chip
from qnngp_pl.simulation.pauli.paths import PathSum
from qnngp_pl.statistics.duplicates import build_group_averager
from qnngp_pl.theory.kernels.exact import (
    BLOCK_ROW_COUNT,
    compute_path_stds,
    get_path_sum,
    iterate_kernel_blocks,
    kernels,
    select_exact_method,
)
from qnngp_pl.theory.kernels.input_pairs import InputPairs
from qnngp_pl.theory.kernels.monte_carlo import check_sample_memory
from qnngp_pl.theory.spectrum import EIGENVALUE_ROUNDING, Spectrum, check_trainable
from qnngp_pl.utils.progress import log_progress

MAX_VALIDATION_INPUTS = 4_000
"""The maximum number of leave-one-out inputs. It gives the label standard deviation to about 1%."""

MAX_FEATURE_COUNT = 8_000
"""The maximum number of Pauli paths used as features. Their Gram matrix then takes 0.5 GB."""


class _FeatureBlock(NamedTuple):
    """The regression features of a block of rows, with a row for each output at each input.

    Attributes:
        prior_mean: The prior mean, of shape (rows,).
        features: The paths' coefficients, or the kernel with each training row; shape (rows, features).
        diagonal: The kernel of each row with itself.
    """

    prior_mean: np.ndarray
    features: np.ndarray
    diagonal: np.ndarray


class RegressionPrediction(NamedTuple):
    """A regression's ``mean`` and optional ``label_std``, each of shape (inputs, labels)."""

    mean: np.ndarray
    label_std: np.ndarray | None


def sample_row_indices(row_count: int, max_count: int) -> np.ndarray:
    """Return up to ``max_count`` sorted row indices, drawn with a fixed seed to avoid any period in the data."""
    return np.sort(np.random.default_rng(0).permutation(row_count)[:max_count])


def _compute_path_features(ansatz: Ansatz, path_sum: PathSum, inputs: np.ndarray) -> _FeatureBlock:
    """Compute the feature map φ of the tangent kernel: ``T(x, x') = φ(x)·φ(x')``, with a feature for each path."""
    output_count = ansatz.outputs.output_count
    mean = np.zeros((len(inputs), output_count)) + ansatz.outputs.constants
    features = np.zeros((path_sum.path_count, len(inputs), output_count))
    offset = 0
    for coefficients_by_output, degrees in path_sum.iterate_paths(ansatz.encoded(inputs)):
        factors = compute_path_stds(degrees) * np.sqrt(1.0 * degrees) / ansatz.normalization
        for output, coefficients in coefficients_by_output.items():
            mean[:, output] += coefficients[degrees == 0].sum(axis=0)
            np.multiply(coefficients, factors[:, None], out=features[offset : offset + len(degrees), :, output])
        offset += len(degrees)
    feature_matrix = features.reshape(path_sum.path_count, -1).T
    return _FeatureBlock(
        mean.ravel() / ansatz.normalization, feature_matrix, np.einsum("ap,ap->a", feature_matrix, feature_matrix)
    )


def count_features(ansatz: Ansatz, row_count: int, chip: Chip | None) -> float:
    """Return the number of Pauli paths that serve as features, or infinity if the fit needs a dense kernel.

    Raises:
        LimitError: If that kernel would be too large.
    """
    block_rows = min(row_count, BLOCK_ROW_COUNT)
    measured_circuit = apply_chip_noise(ansatz.measured_circuit, chip)
    method = select_exact_method(ansatz, measured_circuit, block_rows, block_rows * (block_rows + 1) // 2)
    if isinstance(method, PathSum) and method.path_count <= MAX_FEATURE_COUNT:
        return method.path_count
    limits.check_memory(
        f"the dense kernel of {row_count:,} training rows (the circuit has over {MAX_FEATURE_COUNT:,} Pauli paths)",
        FLOAT_BYTES * (row_count * ansatz.outputs.output_count) ** 2,
        limits.MAX_KERNEL_BYTES,
    )
    if method is None:
        check_sample_memory(InputPairs(range(row_count), range(row_count), ansatz.outputs.output_count))
    return np.inf


class TangentRegression:
    """Tangent kernel regression that selects one of ``regularizers`` by leave-one-out validation.

    If the circuit has fewer Pauli paths than there are labels, they are the features, and the fit takes time linear in
    the rows. Otherwise the kernel is a dense matrix.

    Args:
        ansatz: The network.
        inputs: Validated training inputs.
        labels: In the network's units, of shape (inputs, labels). For one output, each column has a separate network.
        groups: Each row's group of duplicates.
        regularizers: The ridges or stopping times to choose among.
        chip: A chip whose calibrated noise acts on the circuit.

    Attributes:
        validation_result: The selected regularizer, with its errors at ``validation_indices``.
        tangent_scale: N_K.
        ridge: The chosen ridge, or the one that is equivalent to the chosen stopping time.
    """

    def __init__(
        self,
        ansatz: Ansatz,
        inputs: np.ndarray,
        labels: np.ndarray,
        groups: np.ndarray,
        regularizers: Sequence[Regularizer],
        chip: Chip | None = None,
    ) -> None:
        self._ansatz = ansatz
        self._chip = chip
        label_matrix = labels.reshape(len(inputs) * ansatz.outputs.output_count, -1)
        feature_count = count_features(ansatz, len(inputs), chip)
        self._training_inputs = inputs if feature_count == np.inf else None
        has_more_labels_than_features = feature_count < len(label_matrix)
        self.validation_indices = sample_row_indices(
            len(inputs), MAX_VALIDATION_INPUTS if has_more_labels_than_features else len(inputs)
        )

        decompose = self._decompose_features if has_more_labels_than_features else self._decompose_kernel
        validator, self._projection, self.tangent_scale = decompose(inputs, label_matrix, groups)
        self.validation_result = validator.select_best_result(regularizers)
        regularizer = self.validation_result.regularizer
        self._coefficients = self._projection @ validator.compute_coefficients(regularizer)
        self.ridge = regularizer.compute_equivalent_ridge(validator.eigenvalues)
        self._ridge_factors = RidgeFilter(self.ridge).compute_factors(validator.eigenvalues)
        self._noise_variance = validator.estimate_noise_variance(self.validation_result)

    def _iterate_feature_blocks(self, inputs: np.ndarray) -> Iterator[_FeatureBlock]:
        """Yield the features of ``inputs`` in blocks of ``BLOCK_ROW_COUNT`` rows."""
        if self._training_inputs is not None:
            for block in iterate_kernel_blocks(self._ansatz, inputs, self._training_inputs, self._chip):
                yield _FeatureBlock(block.kernels.mean, block.kernels.ntk, block.diagonal.ntk)
            return
        path_sum = get_path_sum(self._ansatz, self._chip)
        for start in log_progress(range(0, len(inputs), BLOCK_ROW_COUNT), "Features"):
            yield _compute_path_features(self._ansatz, path_sum, inputs[start : start + BLOCK_ROW_COUNT])

    def _decompose_kernel(
        self, inputs: np.ndarray, labels: np.ndarray, groups: np.ndarray
    ) -> tuple[LeaveOneOutValidator, np.ndarray, float]:
        """Return the validator, the projection from features to ``K(x, X) U``, and N_K, using the dense kernel."""
        prior = kernels(self._ansatz, inputs, chip=self._chip)
        spectrum = Spectrum(prior.ntk)
        validator = LeaveOneOutValidator.from_spectrum(spectrum, labels - prior.mean[:, None], groups)
        projection = spectrum.eigenvectors / spectrum.tangent_scale
        if self._training_inputs is None:
            projection = (
                np.concatenate([feature_block.features for feature_block in self._iterate_feature_blocks(inputs)]).T
                @ projection
            )
        return validator, projection, spectrum.tangent_scale

    def _decompose_features(
        self, inputs: np.ndarray, labels: np.ndarray, groups: np.ndarray
    ) -> tuple[LeaveOneOutValidator, np.ndarray, float]:
        """Return the same values as ``_decompose_kernel``, using the Gram matrix of the features.

        With ``ΦᵀΦ = V Λ Vᵀ``, the kernel's eigenvectors are ``U = Φ V / √Λ``.
        """
        gram_matrix: np.ndarray | float = 0.0
        feature_label_products: np.ndarray | float = 0.0
        offset = 0
        for feature_block in self._iterate_feature_blocks(inputs):
            gram_matrix += feature_block.features.T @ feature_block.features
            block_labels = labels[offset : offset + len(feature_block.features)]
            feature_label_products += feature_block.features.T @ (block_labels - feature_block.prior_mean[:, None])
            offset += len(feature_block.features)
        scale = check_trainable(float(np.trace(gram_matrix)) / len(labels))
        eigenvalues, feature_eigenvectors = linalg.eigh(gram_matrix, driver="evd", overwrite_a=True)
        is_resolved = eigenvalues > EIGENVALUE_ROUNDING * eigenvalues[-1]
        eigenvalues = eigenvalues[is_resolved]
        eigenvector_projection = feature_eigenvectors[:, is_resolved] / np.sqrt(eigenvalues)

        validation_eigenvectors, validation_labels = self._average_validation_groups(
            inputs, labels, groups, eigenvector_projection
        )
        group_sizes = np.bincount(groups)[groups[self.validation_indices]]
        projected_labels = eigenvector_projection.T @ feature_label_products
        validator = LeaveOneOutValidator(
            eigenvalues / scale, projected_labels, validation_eigenvectors, group_sizes, validation_labels
        )
        return validator, eigenvector_projection * validator.eigenvalues, scale

    def _average_validation_groups(
        self, inputs: np.ndarray, labels: np.ndarray, groups: np.ndarray, eigenvector_projection: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the eigenvectors and the labels minus their prior mean, averaged over each validation group."""
        output_count = self._ansatz.outputs.output_count
        member_indices = np.flatnonzero(np.isin(groups, groups[self.validation_indices]))
        averager = build_group_averager(groups)[groups[self.validation_indices]][:, member_indices].tocsc()
        member_labels = labels.reshape(len(inputs), output_count, -1)[member_indices]
        mean_features = np.zeros((len(self.validation_indices), output_count * len(eigenvector_projection)))
        mean_labels = np.zeros((len(self.validation_indices), member_labels[0].size))
        for block_index, feature_block in enumerate(self._iterate_feature_blocks(inputs[member_indices])):
            block = slice(block_index * BLOCK_ROW_COUNT, (block_index + 1) * BLOCK_ROW_COUNT)
            residuals = member_labels[block] - feature_block.prior_mean.reshape(-1, output_count, 1)
            mean_features += averager[:, block] @ feature_block.features.reshape(len(residuals), -1)
            mean_labels += averager[:, block] @ residuals.reshape(len(residuals), -1)
        shape = (len(self.validation_indices), output_count, -1)
        eigenvectors = mean_features.reshape(-1, len(eigenvector_projection)) @ eigenvector_projection
        return eigenvectors.reshape(shape), mean_labels.reshape(shape)

    def predict(self, inputs: np.ndarray, return_std: bool) -> RegressionPrediction:
        """Predict the mean at any number of validated ``inputs``, and ``label_std`` if ``return_std`` is true.

        A label's variance is that of a GP with this kernel, scaled so that it fits the leave-one-out errors.
        """
        means = []
        variance_factors = []
        for feature_block in self._iterate_feature_blocks(inputs):
            means.append(feature_block.prior_mean[:, None] + feature_block.features @ self._coefficients)
            if return_std:
                explained_variance = (feature_block.features @ self._projection) ** 2 @ self._ridge_factors
                residual_variance = np.maximum(feature_block.diagonal / self.tangent_scale - explained_variance, 0)
                variance_factors.append(1 + residual_variance / self.ridge)
        mean = np.concatenate(means).reshape(len(inputs), -1)
        if not return_std:
            return RegressionPrediction(mean, None)
        factors = np.concatenate(variance_factors).reshape(len(inputs), -1, 1)
        return RegressionPrediction(mean, np.sqrt(factors * self._noise_variance).reshape(mean.shape))
