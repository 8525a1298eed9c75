"""KernelBench's folder of generations."""

import pytest

from kernelgate.batch.generations import read_generations
from kernelgate.errors import InputError

SAMPLES = [f"level_1_problem_{p}_sample_{s}_kernel.py" for p, s in [(2, 0), (2, 1), (10, 0)]]
PROBLEMS = ["1_Add.py", "2_ReLU_.py", "10_3D_sum.py", "11_Max.py"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    others = ["eval_results.json", "level_1_problem_2_sample_0_prompt.txt"]
    for folder, names in [("runs/first", SAMPLES + others), ("KernelBench/level1", PROBLEMS)]:
        (tmp_path / "clone" / folder).mkdir(parents=True)
        for name in names:
            (tmp_path / "clone" / folder / name).touch()
    return tmp_path / "clone/runs/first"


def expected_of(run):
    return {path.name: count for path, count in read_generations(run)[1].items()}


def test_each_sample_gets_the_problem_with_its_number_and_the_whole_level_is_expected(run):
    assert [(one.id, one.problem.name) for one in read_generations(run)[0]] == list(
        zip(SAMPLES, ["2_ReLU_.py", "2_ReLU_.py", "10_3D_sum.py"], strict=True)
    )
    assert expected_of(run) == dict.fromkeys(PROBLEMS, 2)


@pytest.mark.parametrize(
    ("config", "names", "count"),
    [
        ("num_samples: 4\nsubset:\n- null\n- null\n", PROBLEMS, 4),
        ("num_samples: 3\nsubset: !!python/tuple\n- 1\n- 2\n", PROBLEMS[:3], 3),
        ("\ufeffsubset: [10, 11]\r\n", PROBLEMS[1:], 2),
    ],
)
def test_the_generator_s_settings_say_which_samples_are_expected(run, config, names, count):
    (run / "generation_config.yaml").write_text(config)
    assert expected_of(run) == dict.fromkeys(names, count)


def test_a_folder_outside_the_clone_needs_a_link_to_the_problems(run, tmp_path):
    moved = run.rename(tmp_path / "moved")
    with pytest.raises(InputError, match=f"Link the folder that holds level1 as {moved}/KernelB"):
        read_generations(moved)
    (moved / "KernelBench").symlink_to(tmp_path / "clone/KernelBench")
    assert expected_of(moved) == dict.fromkeys(PROBLEMS, 2)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("level_1_problem_3_sample_0_kernel.py", "", "has no problem 3_NAME.py"),
        ("level_1_problem_2_kernel.py", "", "a generation has a name such as"),
        ("../../KernelBench/level1/2_Tanh.py", "", "2_ReLU_.py is problem 2 too"),
        ("generation_config.yaml", "num_samples: many", "`num_samples` needs a whole number"),
        ("generation_config.yaml", "subset: 3", "`subset` must list"),
        ("generation_config.yaml", "subset: [", "it is not YAML"),
    ],
)
def test_a_bad_file_is_refused_by_name(run, name, text, said):
    (run / name).write_text(text)
    with pytest.raises(InputError, match=f"{(run / name).name}: .*{said}"):
        read_generations(run)


def test_a_folder_without_generations_is_refused(run):
    with pytest.raises(InputError, match="runs: no file in it has a name such as"):
        read_generations(run.parent)
