import json
import sys

import pytest
from helpers import REPOSITORY, class_config, classify, read_json, run, train


@pytest.fixture(scope="module")
def gpu_environment(users_environment):
    question = "import torch; print(torch.cuda.is_available())"
    if run(sys.executable, "-c", question, env=users_environment).stdout.strip() != "True":
        pytest.skip("there is no GPU")
    return users_environment


@pytest.fixture
def command(gpu_environment, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_tool(name, *arguments):
        script = REPOSITORY / f"tools/{name}.py"
        return run(sys.executable, script, *arguments, env=gpu_environment).stdout

    return run_tool


@pytest.mark.parametrize("method", ["vdfd", "vdfd_plus", "ewc", "ilt", "mib", "plop", "rcil"])
def test_a_method_learns_classes_and_resumes_on_a_gpu(command, voc, method):
    workers = ["train_dataloader.num_workers=2"]
    for flags in (["--until-task", 1], ["--resume"]):
        arguments = train(class_config(method), voc, "run", *flags, options=workers, epochs=12)
        assert " on cuda" in command(*arguments)
    matrix = read_json("run/results.json")["matrix"]
    assert len(matrix) == 3
    assert matrix[0][0] > 40


@pytest.mark.parametrize("method", ["vdfd", "vdfd_plus", "ewc", "lwf", "icarl", "gd"])
def test_a_method_classifies_and_resumes_on_a_gpu(command, folders, method):
    options = ["custom_hooks.0.noise=0.1", "model.rotations=True"] if method == "vdfd" else []
    for flags in (["--until-task", 1], ["--resume"]):
        arguments = classify(method, folders, "run", *flags, options=options, epochs=10)
        assert " on cuda" in command(*arguments)
    assert read_json("run/results.json")["matrix"][0][0] > 80


@pytest.mark.parametrize("precision", ["--amp", "--no-amp"])
def test_the_demo_learns_and_resumes_on_a_gpu(command, tmp_path, precision):
    for flags in (["--until-task", 1], ["--resume"]):
        assert " on cuda" in command("train", "vdfd/demo", "--work-dir", "run", precision, *flags)
    results = read_json(tmp_path / "run/results.json")
    assert min(row[-1] for row in results["matrix"]) > 70
    scores = json.loads(command("test", "vdfd/demo", "run/task_3.pth", "--json"))
    assert scores["overall"] == pytest.approx(results["final"], abs=0.1)


@pytest.mark.parametrize("method", ["vdfd", "vdfd_plus", "ewc", "plop", "rcil"])
def test_two_gpus_learn_together(gpu_environment, voc, tmp_path, monkeypatch, method):
    question = "import torch; print(torch.cuda.device_count())"
    gpus = int(run(sys.executable, "-c", question, env=gpu_environment).stdout)
    if gpus < 2:
        pytest.skip("there is only one GPU")
    monkeypatch.chdir(tmp_path)
    _, config, *flags = train(class_config(method), voc, "run", epochs=12)
    script = [sys.executable, "-m", "vdfd_seg", "dist_train", config, 2, *flags]
    assert " on cuda" in run(*script, env=gpu_environment).stdout
    assert read_json("run/results.json")["matrix"][0][0] > 40
