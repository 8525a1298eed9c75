"""The benchmark of false alarms needs a GPU, but its specs can be checked anywhere."""

from benchmarks import alarms
from kernelgate.spec.suite import load_problem


def test_its_specs_stay_valid_with_only_some_of_their_cases(tmp_path):
    alarms.make_repository(tmp_path, alarms._CASES)
    alarms.slow_down(tmp_path)
    for name, cases in alarms._CASES.items():
        assert list(load_problem(tmp_path / f"specs/{name}.yaml").cases) == cases
