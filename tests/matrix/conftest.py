import numpy as np
import pytest

from tests.project import Project


class Matrices(Project):
    """A project over arrays, in blocks of a few rows."""

    def __init__(self, root, executor=None):
        super().__init__(root, executor)
        self.sections["source"] = {"arrays": {}, "part_size": 2048}

    def arrays(self, **arrays):
        """NumPy arrays are saved as npy. Anything else is the array's config."""
        for name, value in arrays.items():
            if isinstance(value, np.ndarray):
                np.save(self.root / f"{name}.npy", value)
                value = f"{name}.npy"
            self.sections["source"]["arrays"][name] = value
        return self.configure()

    def assign(self, name, expr, **more):
        step = {"op": "matrix", "assign": name, "expr": expr, **more}
        return self.configure(transform=[*self.sections.get("transform", []), step])

    def result(self, name):
        return np.load(self.output / f"{name}.npy")


@pytest.fixture
def project(tmp_path, executor):
    return Matrices(tmp_path, executor)


@pytest.fixture
def cpu_project(tmp_path):
    return Matrices(tmp_path)


@pytest.fixture
def random():
    return np.random.default_rng(8).random
