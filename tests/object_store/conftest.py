"""A real S3 server on the loopback interface, for as long as these tests run."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest
import s3fs

KEY, SECRET = "test-access-key", "test-secret-key"
PORTS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]


def free_ports(count):
    with ExitStack() as cleanup:
        servers = [
            cleanup.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def wait_until_it_stores(server, options, log):
    deadline, problem = time.monotonic() + 120, None
    while server.poll() is None and time.monotonic() < deadline:
        try:
            system = s3fs.S3FileSystem(**options)
            if not system.exists("bucket"):
                system.mkdir("bucket")
            system.pipe_file("bucket/probe", bytes(100_000))
            return
        except Exception as error:
            problem = error
            time.sleep(0.2)
    pytest.fail(f"the S3 server did not start: {problem}\n{log.read_text()[-3000:]}")


@pytest.fixture(scope="session")
def storage_options(tmp_path_factory):
    assert shutil.which("weed"), "these tests need SeaweedFS, which conda-forge has as seaweedfs"
    folder, ports = tmp_path_factory.mktemp("s3"), dict(zip(PORTS, free_ports(8), strict=True))
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "users.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    settings = ports | {
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "dir": folder,
        "s3.config": folder / "users.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.electionTimeout": "1s",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 64,
        "volume.minFreeSpace": "100MiB",
    }
    options = {
        "key": KEY,
        "secret": SECRET,
        "endpoint_url": f"http://127.0.0.1:{ports['s3.port']}",
        "default_block_size": 5 << 20,  # so that modest files go in parts
        "client_kwargs": {"region_name": "us-east-1"},
        "config_kwargs": {"retries": {"max_attempts": 0}, "proxies": {}},
    }
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in settings.items())]
    with (folder / "log").open("w") as log, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
        try:
            wait_until_it_stores(server, options, folder / "log")
            yield options
        finally:
            server.kill()
            server.wait()


@pytest.fixture
def folder(storage_options):
    return f"s3://bucket/{os.urandom(4).hex()}"


@pytest.fixture
def system(storage_options):
    return s3fs.S3FileSystem(**storage_options, use_listings_cache=False)
