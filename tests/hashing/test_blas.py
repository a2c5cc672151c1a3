import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info

from ndcmh.hashing.blas import one_blas_thread


def test_any_thread_can_limit_blas_and_overlapping_limits_leave_it_as_it_was():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    before, here, there = counts(), one_blas_thread(), one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        with here:
            assert counts() == {1}
            other.submit(there.__enter__).result()
        other.submit(there.__exit__, None, None, None).result()

        assert counts() == before
        assert other.submit(one_blas_thread()(counts)).result() == {1}


def test_importing_the_estimator_leaves_the_blas_threads_alone():
    script = """
import scipy.linalg
from threadpoolctl import ThreadpoolController

blas = ThreadpoolController().select(user_api="blas")
blas.limit(limits=2)
from ndcmh import NDCMH

assert {pool["num_threads"] for pool in blas.info()} == {2}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
