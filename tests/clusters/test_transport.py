"""TLS, and the cluster that `--cluster local` starts."""

import psutil
import pytest
from distributed import Security

from support.repos import wait_until
from support.runs import WRITE_ITEM, until


def test_tls_comes_from_dasks_own_configuration(runner, tmp_path, own_cluster):
    def configuration(name):
        keys, folder = Security.temporary(), own_cluster.folder
        (folder / f"{name}.crt").write_text(keys.tls_ca_file)
        (folder / f"{name}.key").write_text(keys.tls_client_key)
        settings = {"CA_FILE": f"{folder}/{name}.crt"}
        for role in ("SCHEDULER", "WORKER", "CLIENT"):
            settings[f"{role}__CERT"] = f"{folder}/{name}.crt"
            settings[f"{role}__KEY"] = f"{folder}/{name}.key"
        variables = {f"DASK_DISTRIBUTED__COMM__TLS__{key}": it for key, it in settings.items()}
        return variables | {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}

    own_cluster.env = ours = configuration("ours")
    own_cluster.start_scheduler("--protocol", "tls")
    assert own_cluster.address.startswith("tls://127.0.0.1:")
    command = (
        "run",
        runner.file(runner.map_over("a", WRITE_ITEM)),
        "-y",
        "--cluster",
        own_cluster.address,
    )

    said = runner.repo.ramet(*command, env=configuration("other"), code=1).stderr
    assert "Cannot reach a Dask scheduler" in said
    assert "distributed.comm.tls" in said

    with pytest.MonkeyPatch.context() as patch:
        for name, value in ours.items():
            patch.setenv(name, value)
        with runner.started("resume", "-y") as child:
            wait_until(lambda: "Waiting for a worker" in (tmp_path / "output").read_text())
            own_cluster.start_workers("a")
            assert child.wait(120) == 0
    assert runner.files == {"a.txt"}


def test_a_local_cluster_listens_on_loopback_only(runner):
    hold = f'echo $$ >> "$MARKS/held"; {until("go")}'
    file = runner.file(runner.map_over("abc", hold, WRITE_ITEM))
    with runner.started("run", file, "-y", "--cluster", "local") as child:
        runner.wait_for("held", 3)
        sockets = psutil.Process(child.pid).net_connections()
        (runner.marks / "go").touch()
        assert child.wait(120) == 0
    assert {it.laddr.ip for it in sockets if it.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert 8787 not in {it.laddr.port for it in sockets}
    assert runner.files == {"a.txt", "b.txt", "c.txt"}
    assert "distributed" not in (runner.scratch / "output").read_text()
    runner.assert_tidy()
