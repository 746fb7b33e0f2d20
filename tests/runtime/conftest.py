from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.runtime.backends import chosen
from tests.runtime.cluster import Cluster
from tests.runtime.watched import Watched


@pytest.fixture
def cluster(tmp_path):
    nodes = Cluster(tmp_path)
    yield nodes
    nodes.close()


@pytest.fixture
def job(tmp_path):
    watched = Watched(tmp_path)
    yield watched
    watched.close()


@pytest.fixture
def on_each_backend(tmp_path):
    """A decorator that runs a function at once, with a job for each backend. They mostly wait, so side by side."""

    def run_on(backend, check):
        (tmp_path / backend.name).mkdir()
        job = Watched(tmp_path / backend.name, backend)
        try:
            check(job)
        except AssertionError as error:
            raise AssertionError(f"on {backend.name}:\n{job.errors if job.process else ''}") from error
        finally:
            job.close()

    def run(check):
        with ThreadPoolExecutor(len(chosen())) as pool:
            for future in [pool.submit(run_on, backend, check) for backend in chosen()]:
                future.result()

    return run
