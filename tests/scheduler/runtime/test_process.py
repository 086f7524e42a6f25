from scheduler.runtime.process import environment


def test_an_operators_tunables_follow_ours_and_tokens_are_left_out(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=0")
    monkeypatch.setenv("WARMLANE_TOKEN", "secret")
    env = environment()
    assert env["GLIBC_TUNABLES"].endswith(":glibc.malloc.hugetlb=1:glibc.malloc.hugetlb=0")
    assert "WARMLANE_TOKEN" not in env
