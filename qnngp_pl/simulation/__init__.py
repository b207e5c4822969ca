"""Fast numerics on arrays: values, gradients, joint shots and Pauli paths.

Exact values and derivatives
    ``simulator`` assigns a measured circuit's ``term_groups`` to the engines that ``engine_selection`` estimates to be
    fastest, from the timings in ``cost_constants``. Their interfaces are in ``engine``. The engines are in ``pauli``,
    ``tensor_network`` and ``statevector``.
Kernels
    ``pauli.paths`` expands the Pauli graphs in the sines and cosines of the weights. ``tensor_network.pair_kernels``
    sums the same paths by contraction.
Shots
    ``sampling.sampler`` selects the fastest method: ``trajectories``, ``low_rank``, ``mps`` or a full state vector.
    ``moments`` turns bits into estimates. ``multinomial`` and ``normal_approximation`` need only exact values.
Compiled code
    ``jit`` holds the numba decorators, the 16-lane SIMD type, and the thread pool.
"""
