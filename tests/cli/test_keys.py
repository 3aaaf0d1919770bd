"""Tests which connections a job admits. Every port belongs to a process that the test starts."""

import contextlib
import ctypes
import os
import random
import re
import resource
import select
import socket
import stat
import struct
from pathlib import Path

import pytest

from tests.support.project import DEADLINE_S, wait_for
from yoke._version import __version__

PROTOCOL = 8
KEY = ["--key", "job.key"]
MORE, LONG, COMMAND = 1, 2, 4  # The flags of a frame in ZMTP 3.0, ZeroMQ's RFC 23.
GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")


def frame(body, flags=0):
    return struct.pack(">BQ", flags | LONG, len(body)) + body


HANDSHAKE = GREETING + frame(b"\x05READY\x0bSocket-Type\0\0\0\x06DEALER", COMMAND)


def hello(protocol=PROTOCOL, release=__version__):
    return bytes([0x08, protocol, 0x2A, len(release)]) + release.encode() + b"\x62\x07\x0a\x05guest"


HEARTBEAT_OF_ANOTHER_JOB = bytes([0x08, PROTOCOL]) + b"\x11" + struct.pack("<Q", 2) + b"\x52\x00"


@pytest.fixture(autouse=True)
def keys(project):
    for name in ["job.key", "other.key"]:
        assert project.run("keygen", name).returncode == 0


class Job:
    """A lead and a worker, in the middle of a job that does not end by itself."""

    def __init__(self, project, *flags):
        self.project, self.log = project, project.folder / "lead.log"
        with self.log.open("w") as log:
            words = ["server", "job.yaml", "steps=3000000", "data.valid=null", *flags]
            self.lead = project.start(*words, stdout=log, stderr=log)
        self.address = project.address()
        project.start("worker", "--join", self.address, "--threads", 1, *flags)
        wait_for(project.metrics, "a step")
        control = int(self.address.split(":")[1])
        data, *_gateway = (port for port in self.listening() if port != control)
        self.ports = {"control": control, "data": data}

    def listening(self):
        """The lead's listening ports, in the order in which it opened them."""
        rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
        ports = {f"socket:[{r[9]}]": int(r[1][-4:], 16) for r in rows if r[3] == "0A"}
        opened = []
        for path in sorted(Path(f"/proc/{self.lead.pid}/fd").iterdir(), key=lambda p: int(p.name)):
            with contextlib.suppress(FileNotFoundError):
                opened.append(os.readlink(path))
        return [ports[name] for name in opened if name in ports]

    def connect(self, port):
        return socket.create_connection(("127.0.0.1", self.ports[port]), DEADLINE_S)

    def peak_mib(self):
        status = Path(f"/proc/{self.lead.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024

    def logs(self, text):
        wait_for(lambda: text in self.log.read_text(), f"the lead to log: {text}")

    def goes_on(self):
        steps = len(self.project.metrics())
        wait_for(lambda: len(self.project.metrics()) > steps + 3, "more steps")
        assert not re.search("(worker|server) (?!guest).* left|going back", self.log.read_text())


def answer(connection, sent, expected=None, shakes_hands=False):
    """Sends `sent`, and returns the reply up to `expected` or until the other side hangs up."""
    received = b""
    with connection, contextlib.suppress(ConnectionError):
        for said, awaited in [*[(HANDSHAKE, b"READY")] * shakes_hands, (sent, expected)]:
            connection.sendall(said)
            while not (awaited and awaited in received) and (more := connection.recv(65536)):
                received += more
    return received


def test_keygen_makes_a_private_file_and_never_replaces_one(project):
    assert project.run("keygen", "new.key", umask=0).returncode == 0
    path = project.folder / "new.key"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    key = path.read_text()
    assert re.fullmatch("yoke-key-1:[0-9a-f]{64}\n", key)
    assert key != (project.folder / "job.key").read_text()
    assert "name a new file" in project.refuses("keygen", "new.key")
    assert path.read_text() == key


@pytest.mark.parametrize("command", [["train", "job.yaml"], ["server", "job.yaml"]])
def test_a_bad_key_file_is_refused(project, command):
    (project.folder / "half.key").write_text((project.folder / "job.key").read_text()[:40])
    assert "half.key: this is not a key" in project.refuses(*command, "--key", "half.key")
    assert "none.key" in project.refuses(*command, env=os.environ | {"YOKE_KEY_FILE": "none.key"})


def test_a_key_changes_no_result(project):
    project.train("reproducible=true", "output=plain")
    project.train("reproducible=true", "--servers", 3, "--workers", 2, *KEY)
    assert project.contents()["model.safetensors"] == project.contents("plain")["model.safetensors"]


def test_a_key_from_the_environment_or_through_an_editor_and_a_host_name(project):
    key = (project.folder / "job.key").read_text()
    (project.folder / "edited.key").write_text(f" {key}\n", "utf-16", newline="\r\n")
    lead = project.start("server", "job.yaml", "cluster.servers=2", "--listen=localhost:0", *KEY)
    join = ["--join", project.address().replace("127.0.0.1", "localhost")]
    server = project.start("server", *join, "--listen=localhost:0", "--key", "edited.key")
    worker = project.start("worker", *join, env=os.environ | {"YOKE_KEY_FILE": "job.key"})
    results = [project.finish(process) for process in (lead, server, worker)]
    assert [result.returncode for result in results] == [0] * 3, results


@pytest.mark.parametrize("flags", [KEY, []], ids=["key", "no_key"])
def test_only_a_job_without_a_key_can_be_overheard(project, flags):
    job, heard = Job(project, *flags), bytearray()
    with socket.create_server(("127.0.0.1", 0)) as relay, job.connect("control") as far:
        relay.settimeout(DEADLINE_S)
        address = f"127.0.0.1:{relay.getsockname()[1]}"
        project.start("worker", "--join", address, "--name", "guest", *flags)
        with relay.accept()[0] as near:

            def has_joined():
                for source in select.select([near, far], [], [], 0)[0]:
                    heard.extend(piece := source.recv(65536))
                    (far if source is near else near).sendall(piece)
                return "worker guest joined" in job.log.read_text()

            wait_for(has_joined, "the worker behind the relay")
    assert [word in heard for word in (b"guest", b"optimizer", b".weight")] == [not flags] * 3
    assert (b"CURVE" if flags else b"NULL") in answer(job.connect("data"), GREETING[:11], bytes(15))


HANG_UP_CAUSES = "either the job has a different key, or this is a tunnel with no lead behind it"


@pytest.mark.parametrize("role", ["worker", "server"])
@pytest.mark.parametrize(
    ("leads", "guests", "expected"),
    [(KEY, [], "it wants a key"), ([], KEY, "it has another key, or none")],
    ids=["no_key", "keyless_lead"],
)
def test_a_key_on_one_side_only_is_rejected(project, role, leads, guests, expected):
    job = Job(project, *leads)
    result = project.run(role, "--join", job.address, *guests)
    assert result.returncode == 2
    assert f"{job.address} refuses the connection: {expected}" in result.stderr
    job.logs("it did not have this job's key")
    job.goes_on()


@pytest.mark.parametrize("role", ["worker", "server"])
def test_the_wrong_key_is_reported_while_waiting_and_at_the_timeout(project, role):
    job = Job(project, *KEY)
    result = project.run(role, "--join", job.address, "--key", "other.key", "--wait=3s")
    assert result.returncode == 1
    assert f"warning: {job.address} closes every connection: {HANG_UP_CAUSES}" in result.stderr
    assert f"within 3s, and every connection was closed: {HANG_UP_CAUSES}" in result.stderr
    assert HANG_UP_CAUSES in project.refuses("status", job.address, "--key", "other.key")
    job.logs("it did not have this job's key")
    job.goes_on()


@pytest.mark.parametrize("flags", [KEY, []], ids=["key", "no_key"])
def test_a_worker_waits_on_a_tunnel_until_a_lead_is_behind_it(project, flags):
    with socket.create_server(("127.0.0.1", 0)) as tunnel:
        address = f"127.0.0.1:{tunnel.getsockname()[1]}"
        worker = project.start("worker", "--join", address, *flags)
        tunnel.settimeout(DEADLINE_S)
        for _ in range(30):
            with tunnel.accept()[0] as connection:
                # With its greeting unread, the close is a reset and leaves the port free.
                select.select([connection], [], [], DEADLINE_S)
        assert worker.poll() is None
    lead = project.start("server", "job.yaml", "--listen", address, *flags)
    result = project.finish(worker)
    assert (result.returncode, project.finish(lead).returncode) == (0, 0)
    assert result.stderr.count(HANG_UP_CAUSES) == 1


def is_answered(port, server_secret, own_secret):
    """Whether a plain CURVE client that has the server's public key completes its handshake."""
    dealer, pair, linger, rcvtimeo, public_key, secret_key, server_key = 5, 0, 17, 27, 48, 49, 50
    succeeded, failed_auth = 0x1000, 0x4000
    zmq = ctypes.CDLL("libzmq.so.5")
    zmq.zmq_ctx_new.restype = zmq.zmq_socket.restype = ctypes.c_void_p
    context = ctypes.c_void_p(zmq.zmq_ctx_new())
    client, events = (ctypes.c_void_p(zmq.zmq_socket(context, kind)) for kind in (dealer, pair))

    def set_option(of, option, value):
        assert zmq.zmq_setsockopt(of, option, value, ctypes.c_size_t(len(value))) == 0

    def public_of(secret):
        letters, public = ctypes.create_string_buffer(41), ctypes.create_string_buffer(41)
        zmq.zmq_z85_encode(letters, secret, ctypes.c_size_t(32))
        assert zmq.zmq_curve_public(public, letters) == 0
        return public.raw

    set_option(client, server_key, public_of(server_secret))
    set_option(client, public_key, public_of(own_secret))
    set_option(client, secret_key, own_secret)
    set_option(client, linger, struct.pack("i", 0))
    set_option(events, rcvtimeo, struct.pack("i", 1000 * DEADLINE_S))
    zmq.zmq_socket_monitor(client, b"inproc://events", succeeded | failed_auth)
    zmq.zmq_connect(events, b"inproc://events")
    zmq.zmq_connect(client, f"tcp://127.0.0.1:{port}".encode())
    event = ctypes.c_uint16()
    zmq.zmq_recv(events, ctypes.byref(event), ctypes.c_size_t(2), 0)
    zmq.zmq_socket_monitor(client, None, 0)
    zmq.zmq_close(client)
    zmq.zmq_close(events)
    zmq.zmq_ctx_term(context)
    return {succeeded: True, failed_auth: False}[event.value]


def test_the_servers_public_key_is_not_enough(project):
    job = Job(project, *KEY)
    secret = bytes.fromhex((project.folder / "job.key").read_text().split(":")[1])
    for port in job.ports.values():
        assert is_answered(port, secret, secret)
        assert not is_answered(port, secret, bytes(range(32)))
    job.logs("turned a connection away")
    job.goes_on()


STRAY = [
    b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    random.Random(0).randbytes(1 << 20),
    b"\x01" * (8 << 20),  # To ZMTP 1.0, millions of parts of one message.
    GREETING + struct.pack(">BQ", LONG | COMMAND, 1 << 62),
]


@pytest.mark.parametrize("flags", [KEY, []], ids=["key", "no_key"])
def test_stray_bytes_are_hung_up_on_and_cost_little(project, flags):
    job = Job(project, *flags)
    before = job.peak_mib()
    too_much = frame(bytes(1 << 20), MORE) * 64 if flags else frame(bytes(32 << 20))
    for port in job.ports:
        for sent in STRAY:
            answer(job.connect(port), sent)
        answer(job.connect(port), too_much, shakes_hands=True)
    job.logs("turned a connection away")
    job.goes_on()
    assert job.peak_mib() - before < 16


def send_repeatedly(connection, sent, times):
    for _ in range(times):
        connection.sendall(sent)


@pytest.mark.parametrize("part_bytes", [64, 1 << 20])
def test_an_endless_message_is_cut_off(project, part_bytes):
    job = Job(project)
    parts = frame(bytes(part_bytes), MORE) * ((1 << 20) // part_bytes)
    for port in job.ports:
        with job.connect(port) as connection:
            connection.sendall(HANDSHAKE)
            while b"READY" not in connection.recv(65536):
                continue
            with pytest.raises(ConnectionError):
                send_repeatedly(connection, parts, 1024)
    job.logs("closed a connection that sent over 16")
    job.goes_on()


def test_unfinished_handshakes_are_limited(project):
    """ZeroMQ itself would keep each of these connections for 30 s."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most_files < 4096:
        pytest.skip("needs 4,096 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    job = Job(project, *KEY)
    greeting = GREETING.replace(b"NULL\0", b"CURVE")
    large, oldest = job.connect("control"), job.connect("control")
    for connection in (large, oldest):
        connection.settimeout(15)
    answer(large, greeting + frame(bytes(1 << 20), COMMAND)[:-1])
    with contextlib.ExitStack() as others:
        for _ in range(2048):
            others.enter_context(job.connect("control"))
        answer(oldest, greeting)
        assert "training: step" in project.run("status", job.address, *KEY).stdout
    job.goes_on()


def test_messages_that_are_not_the_jobs_are_answered_with_the_reason(project):
    job = Job(project)
    for port in job.ports:
        for sent, expected in [
            (frame(b"\xff" * 99), b"this is not a message of Yoke's"),
            (frame(hello(), MORE) * 10000 + frame(b""), b"these frames are not Yoke's"),
            (frame(hello(PROTOCOL + 1)), b"upgrade Yoke on the job's hosts"),
            (frame(hello(release="0.1.9")), b"to the job's build on the host of guest"),
            (frame(HEARTBEAT_OF_ANOTHER_JOB), b"the process is of another job"),
        ]:
            assert expected in answer(job.connect(port), sent, expected, shakes_hands=True)
    job.logs("turned a connection away")
    said = project.run("worker", "--join", f"127.0.0.1:{job.ports['data']}").stderr
    assert "this is a server's data port, and not the lead" in said
    job.goes_on()


def test_a_worker_with_other_data_or_another_model_is_told_the_first_difference(project):
    job = Job(project, *KEY)
    for x, y, expected in [
        (project.x[..., :5], project.y, "9.weight is F32 (12, 64) on this worker"),
        (project.x[:99], project.y[:99], "99 training samples"),
        (project.x, project.y[::-1], "samples or labels are not those of the job"),
    ]:
        project.save(ox=x, oy=y)
        words = ["--name", "guest", "data.train={x: ox.npy, y: oy.npy}", *KEY]
        result = project.run("worker", "--join", job.address, *words)
        assert result.returncode == 2
        assert expected in result.stderr
        job.logs(expected)
    job.goes_on()
