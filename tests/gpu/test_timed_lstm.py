"""This test trains the LSTM on an emulated GPU whose cuDNN is faster than our kernels."""

from tests.gpu.test_models import ONE_STEP, assert_the_cpus_step


def test_a_step_through_cudnn_is_the_cpus(project, host):
    (project.folder / "text").write_text("to be, or not to be " * 10)
    (project.folder / "job.yaml").write_text(
        "model: {name: lstm, embedding: 8, hidden: 24, layers: 2}\n"
        "data: {format: text, train: text, length: 6}\nbatch: 5\noutput: out\n"
    )
    env = host.env("86", cudnn_speed=20) | {"YOKE_TUNING_TIME": "10m"}
    assert_the_cpus_step(project, env, ONE_STEP, 1e-4)
    (cache,) = host.folder.glob("cache/yoke/algorithms/*")
    assert "cuDNN's RNN" in cache.read_text()
