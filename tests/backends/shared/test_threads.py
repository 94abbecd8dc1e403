import pytest

from bench_backends.shared.threads import default_threads


@pytest.mark.parametrize(
    ("quota", "asked", "expected"),
    [(64, None, 32), (2, None, 2), (64, "4", 4), (64, "4,2", 4), (2, "8", 2), (64, "", 32)],
)
def test_threads_keep_to_a_quota_and_to_openmps_variable(monkeypatch, quota, asked, expected):
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 32)
    monkeypatch.setattr("joblib.cpu_count", lambda: quota)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if asked is not None:
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert default_threads() == expected
