from threadpoolctl import threadpool_info, threadpool_limits

from kernelsight import parallel


def test_blas_stays_on_one_thread_until_the_last_of_two_overlapping_runs_ends():
    def threads():
        return min(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")

    def run():
        with parallel.worker_threads():
            yield

    with threadpool_limits(2, "blas"):
        before, first, second = threads(), run(), run()
        next(first), next(second), first.close()
        assert threads() == 1
        second.close()
        assert threads() == before
