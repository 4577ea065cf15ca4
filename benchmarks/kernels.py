"""`make bench-kernels`: compile times, SIMD instruction counts, and kernel throughput."""

import re
import time
import timeit
from collections import Counter
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import plain_kernels
from benchmarks.measurement import (
    THREAD_COUNT,
    ingest_and_split,
    prepare_workload,
    print_table,
    run_recsql,
)
from benchmarks.speed import TRAIN_BIASED_MF
from benchmarks.workloads import RATING_WORKLOAD_SIZES, generate_ratings
from recsql import Database
from recsql.data.interactions import Interactions
from recsql.data.lists import ScoredLists
from recsql.kernels import Array
from recsql.kernels.simd import create_unroll_tuple, pad_matrix
from recsql.models import MODELS, biased_mf, implicit_als, mf
from recsql.models.bayes import gibbs_kernels
from recsql.models.rating_sampler import RatingSampler
from recsql.models.scorers import top_k

FACTORS = 64
LEARNING_RATE = np.float32(0.01)
REGULARIZATION = np.float32(0.01)
# A dot product, and a multiply and a fused multiply-add for each of two vectors.
FLOPS_PER_UPDATE = 8 * FACTORS
# Two float32 vectors, each read once and written once.
BYTES_PER_UPDATE = 4 * 4 * FACTORS
# The number of epochs in `TRAIN_BIASED_MF`.
_EPOCH_COUNT = 20
# This many user vectors and item vectors fit in the L1 cache.
_CACHED_VECTOR_COUNT = 48
_MATRIX_SIZE = 2000
_SIMD_INSTRUCTION_PATTERN = re.compile(
    r"\bv?(?:fn?m(?:add|sub)\d*|mul|add|cmp\w*)ps\b.*?%([xyz]mm)|\bfml[as]\s+(v)\d"
)


def report_compile_times() -> None:
    db_path, _ = ingest_and_split("medium", prepare_workload("medium"))
    rows = []
    for name, model_class in MODELS.items():
        options = ["--epochs", 2] if hasattr(model_class, "epochs") else []
        with TemporaryDirectory() as cache_directory:
            cold_run = run_recsql(db_path, "train", name, *options, NUMBA_CACHE_DIR=cache_directory)
            warm_run = run_recsql(db_path, "train", name, *options, NUMBA_CACHE_DIR=cache_directory)
        rows.append([name, f"{cold_run.seconds - warm_run.seconds:.1f}"])
    print_table(["Model", "Seconds to compile, with an empty cache"], rows)


def report_simd_instructions() -> None:
    db = Database(ingest_and_split("medium", prepare_workload("medium"))[0])
    for name in ("mf", "biased-mf", "implicit-als", "bayes"):
        db.train(MODELS[name](**{"epochs": 1}))
    kernels: list[Any] = [
        mf.run_sgd_steps,
        biased_mf.run_sgd_block,
        implicit_als.run_conjugate_gradient,
        gibbs_kernels.sample_vectors,
        top_k.merge_scores,
    ]
    rows = []
    for kernel in kernels:
        # Code that was loaded from the cache cannot be inspected.
        uncached_kernel = numba.jit(kernel.signatures[:1], **kernel.targetoptions)(kernel.py_func)
        assembly = uncached_kernel.inspect_asm(uncached_kernel.signatures[0])
        counts = Counter("".join(match) for match in _SIMD_INSTRUCTION_PATTERN.findall(assembly))
        summary = ", ".join(f"{count} {register}" for register, count in sorted(counts.items()))
        rows.append([f"{kernel.__module__}.{kernel.__name__}", summary or "none"])
    print_table(["Kernel", "Packed arithmetic instructions"], rows)


def _measure_seconds(function: Callable[[], object]) -> float:
    return min(timeit.repeat(function, number=1, repeat=7))


def _measure_cached_update_rate() -> float:
    """Return the SGD updates per second of `biased-mf` when all vectors fit in the L1 cache."""
    rng = np.random.default_rng(0)
    update_count = 2**20
    vectors = [pad_matrix(rng.normal(0, 0.1, (_CACHED_VECTOR_COUNT, FACTORS))) for _ in range(2)]
    biases = np.zeros((2, _CACHED_VECTOR_COUNT, 2), np.float32)
    users, items = rng.integers(_CACHED_VECTOR_COUNT, size=(2, update_count), dtype=np.uint32)
    ratings = rng.standard_normal(update_count, np.float32)
    run_block = partial(
        biased_mf.run_sgd_block,
        (*vectors, *biases),
        (np.array([0, update_count]), users, items, ratings),
        create_unroll_tuple(vectors[0]),
        LEARNING_RATE,
        REGULARIZATION,
        0,
    )
    return update_count / _measure_seconds(run_block)


def report_update_rates() -> None:
    db_path, ingest_run = ingest_and_split("large", prepare_workload("large"))
    fit_seconds = min(run_recsql(db_path, *TRAIN_BIASED_MF).output["fit_seconds"] for _ in range(2))
    actual_rate = (
        _EPOCH_COUNT * ingest_run.output["n_train_filtered"] / fit_seconds / int(THREAD_COUNT)
    )
    matrix = np.ones((_MATRIX_SIZE, _MATRIX_SIZE), np.float32)
    source, target = np.ones((2, 2**27), np.float32)
    with threadpool_limits(1):
        cached_rate = _measure_cached_update_rate()
        flops = 2 * _MATRIX_SIZE**3 / _measure_seconds(lambda: matrix @ matrix)
        bytes_per_second = 2 * source.nbytes / _measure_seconds(lambda: np.copyto(target, source))
    rates = {
        "`biased-mf` on the large workload, including setup": actual_rate,
        "The same kernel, with every vector in the L1 cache": cached_rate,
        "Compute bound, from a large matrix product": flops / FLOPS_PER_UPDATE,
        "Memory bound, with no cache hits": bytes_per_second / BYTES_PER_UPDATE,
    }
    print_table(
        ["64 factors", "Million updates per second per core"],
        [[label, f"{rate / 1e6:.0f}"] for label, rate in rates.items()],
    )


def _to_kernel_csr(ratings: Interactions) -> tuple[Array, Array, Array]:
    return ratings.starts, ratings.items.view(np.uint32), ratings.values.astype(np.float32)


def _build_cases(ratings: Interactions) -> dict[str, tuple[Any, Any, Callable[[Any], Array]]]:
    """Map each label to a SIMD kernel, its plain version, and a function that runs either one."""
    rng = np.random.default_rng(0)
    n_users = ratings.n_users
    n_items = ratings.n_items
    initial_users = pad_matrix(rng.normal(0, 0.1, (n_users, FACTORS)))
    initial_items = pad_matrix(rng.normal(0, 0.1, (n_items, FACTORS)))
    user_rows = _to_kernel_csr(ratings)
    item_rows = _to_kernel_csr(ratings.transpose_matrix())
    samples = RatingSampler(ratings, rng).draw_samples(len(ratings))
    blocks = tuple(biased_mf.partition_ratings(ratings, 1, rng)[1])
    scores = rng.random(2**21, np.float32)

    def run_mf(factors: int, kernel: Any) -> Array:
        # The plain version needs no padding.
        copy_matrix = pad_matrix if kernel is mf.run_sgd_steps else np.array
        user_vectors = copy_matrix(initial_users[:, :factors])
        item_vectors = copy_matrix(initial_items[:, :factors])
        kernel(user_vectors, item_vectors, samples, LEARNING_RATE, REGULARIZATION)
        return user_vectors[:, :factors]

    def run_biased_mf(kernel: Any) -> Array:
        biases = (np.zeros((count, 2), np.float32) for count in (n_users, n_items))
        user_vectors = pad_matrix(initial_users)
        parameters = (user_vectors, pad_matrix(initial_items), *biases)
        unroll_tuple = create_unroll_tuple(user_vectors)
        kernel(parameters, blocks, unroll_tuple, LEARNING_RATE, REGULARIZATION, 0)
        return user_vectors

    def run_implicit_als(kernel: Any) -> Array:
        user_vectors = pad_matrix(initial_users)
        item_vectors = pad_matrix(initial_items)
        for vectors, fixed_vectors, csr_weights in (
            (item_vectors, initial_users, item_rows),
            (user_vectors, initial_items, user_rows),
        ):
            gram = pad_matrix(fixed_vectors.T @ fixed_vectors)
            kernel(vectors, fixed_vectors, gram, csr_weights, pad_matrix(np.zeros((4, FACTORS))), 3)
        return user_vectors

    def run_gibbs(dimension: int, kernel: Any) -> Array:
        vectors, means, prior_means = (pad_matrix(np.zeros((n_users, dimension))) for _ in range(3))
        prior = (prior_means, np.ones(dimension, np.float32))
        rows = (*user_rows, np.ones(n_users, np.float32))
        item_factors = (pad_matrix(initial_items[:, :dimension]), np.ones((n_items, 2), np.float32))
        buffers = gibbs_kernels.allocate_buffers(dimension)
        kernel(vectors, means, prior, rows, item_factors, initial_users, buffers)
        return vectors

    def run_top_k(item_count: int, kernel: Any) -> Array:
        block_scores = scores[: len(scores) // item_count * item_count].reshape(-1, item_count)
        for _ in range(10):
            lists = ScoredLists.create_empty(len(block_scores), 10)
            list_arrays = (lists.items, lists.scores, lists.lengths)
            kernel(list_arrays, block_scores, 0, user_rows[:2], np.ones(item_count, np.int8), 1)
        return lists.items

    mf_versions = (mf.run_sgd_steps, plain_kernels.run_sgd_steps)
    als_versions = (implicit_als.run_conjugate_gradient, plain_kernels.run_conjugate_gradient)
    gibbs_versions = (gibbs_kernels.sample_vectors, plain_kernels.sample_vectors)
    top_k_versions = (top_k.merge_scores, plain_kernels.merge_scores)
    return {
        "`mf`, 5 factors": (*mf_versions, partial(run_mf, 5)),
        "`mf`, 64 factors": (*mf_versions, partial(run_mf, FACTORS)),
        "`biased-mf`": (biased_mf.run_sgd_block, plain_kernels.run_sgd_block, run_biased_mf),
        "`implicit-als`": (*als_versions, run_implicit_als),
        "`bayes`, 15 factors": (*gibbs_versions, partial(run_gibbs, 16)),
        "`bayes`, 31 factors": (*gibbs_versions, partial(run_gibbs, 32)),
        "Top 10 of 10,000": (*top_k_versions, partial(run_top_k, 10_000)),
        "Top 10 of 100,000": (*top_k_versions, partial(run_top_k, 100_000)),
    }


def _measure_cpu_ms(function: Callable[[], object]) -> float:
    return 1e3 * min(timeit.repeat(function, timer=time.process_time, number=1, repeat=3))


def report_simd_speedups() -> None:
    frame = generate_ratings(*RATING_WORKLOAD_SIZES["large"])
    _, users = np.unique(frame["userId"], return_inverse=True)
    _, items = np.unique(frame["movieId"], return_inverse=True)
    shape = (int(users.max()) + 1, int(items.max()) + 1)
    ratings = Interactions.from_rows(users, items, frame.rating.to_numpy(), shape)
    rows = []
    with threadpool_limits(1):
        for label, (simd_kernel, plain_kernel, run_kernel) in _build_cases(ratings).items():
            np.testing.assert_allclose(run_kernel(simd_kernel), run_kernel(plain_kernel), atol=0.01)
            simd_ms = _measure_cpu_ms(partial(run_kernel, simd_kernel))
            plain_ms = _measure_cpu_ms(partial(run_kernel, plain_kernel))
            rows.append([label, f"{simd_ms:.1f}", f"{plain_ms:.1f}", f"{plain_ms / simd_ms:.1f}×"])
    print_table(["Kernel, on the large workload", "SIMD, ms", "Plain numba, ms", "Speedup"], rows)


if __name__ == "__main__":
    report_compile_times()
    report_simd_instructions()
    report_update_rates()
    report_simd_speedups()
