"""Two imitations of a cluster's machine, in which commands run as an ordinary user.

Each command has mount and PID namespaces of its own, so no mount or process outlives it.
"""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

USER = 65534
DEADLINE_S = 3600
OLD_PYTHON = Path(os.environ["YOKE_OLD_PYTHON"])
OLD_RUNTIME = Path(os.environ["YOKE_OLD_RUNTIME"])
FASHION_MNIST = Path(os.environ["YOKE_FASHION_MNIST"])
# With YOKE_SHORT_QUICKSTART, a tenth of the training only has to learn something.
IS_SHORT = "YOKE_SHORT_QUICKSTART" in os.environ
QUICKSTART_SETTINGS = ["steps=140", "--threads=1"] if IS_SHORT else []
QUICKSTART_ACCURACY = 0.75 if IS_SHORT else 0.905
BECOME_USER = ["unshare", f"--setuid={USER}", f"--setgid={USER}"]


def run_after_mounts(mounts, words, env):
    """Runs `mount` with each list of arguments, and then the command, which must succeed."""
    script = "".join(f"mount {shlex.join(map(str, mount))}\n" for mount in mounts)
    # The shell stays, because a process that changes its user is no longer killed with its parent.
    script += '"$@"; exit'
    namespaces = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
    command = [*namespaces, "sh", "-ec", script, "sh", *map(str, words)]
    env = {"PATH": "/usr/bin:/bin"} | env
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=DEADLINE_S)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def give_to_user(folder):
    subprocess.run(["chown", "-R", f"{USER}:{USER}", folder], check=True, timeout=DEADLINE_S)


def records(output, event):
    lines = (output / "metrics.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if record["event"] == event]


class OldHost:
    """A root folder with glibc 2.28, a Python with PyTorch, Fashion-MNIST and nothing else."""

    def __init__(self, root):
        self.root, self.home = root, root / "home"
        shutil.copytree(Path(os.environ["YOKE_SYSROOT"], "lib64"), root / "lib64", symlinks=True)
        self.bound = {
            "dev": "/dev",
            "proc": "/proc",
            "sys": "/sys",
            "opt/python": OLD_PYTHON,
            "usr/share/datasets/fashion-mnist": FASHION_MNIST,
        }
        for folder in [*self.bound, "home", "tmp"]:
            (root / folder).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        root.chmod(0o755)
        give_to_user(self.home)

    def add_old_cxx_runtime(self):
        for name in ["libstdc++.so.6", "libgcc_s.so.1"]:
            shutil.copy(OLD_RUNTIME / "lib" / name, self.root / "lib64")

    def run(self, *words, **variables):
        mounts = [["--rbind", source, self.root / name] for name, source in self.bound.items()]
        assignments = [f"{name}={value}" for name, value in variables.items()]
        enter = [*BECOME_USER, f"--root={self.root}", "--wd=/home"]
        # Python stands in for env, so that the variables reach no program outside the root folder.
        script = "import os, sys; n = int(sys.argv[1]) + 2; "
        script += "os.environ.update(a.split('=', 1) for a in sys.argv[2:n]); "
        script += "os.execv(sys.argv[n], sys.argv[n:])"
        env = ["/opt/python/bin/python", "-Sc", script, len(assignments), *assignments]
        variables = {"HOME": "/home", "USER": "user", "CUDA_VISIBLE_DEVICES": ""}
        return run_after_mounts(mounts, [*enter, *env, *words], variables)


class BareAccount:
    """An empty home on this machine, with its packaging tools, compilers and headers hidden."""

    HIDDEN = "apt-get ar as bazel cc dpkg-query g++ gcc ld patchelf protoc-c strip sudo xz"
    # These tell pip and conda how to reach their packages.
    KEPT_VARIABLES = ("CERT", "CA_BUNDLE", "PROXY", "PIP_", "CONDA_CHANNEL")

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        for name in ["bin", "home", "mirror", "python"]:
            (folder / name).mkdir()
        folder.chmod(0o755)
        conda = Path(os.environ["YOKE_CONDA"])
        (folder / "bin" / conda.name).symlink_to(conda)
        give_to_user(self.home)

    def run(self, *words, **variables):
        folders = [Path("/usr/include"), Path("/usr/share/datasets")]
        folders += Path("/usr/local").glob("cuda*")
        programs = [Path("/usr/bin", name) for name in self.HIDDEN.split()]
        mounts = [
            ["--bind", OLD_PYTHON, self.folder / "python"],
            ["--bind", FASHION_MNIST, self.folder / "mirror"],
            *(["-t", "tmpfs", "none", folder] for folder in folders if folder.is_dir()),
            *(["--bind", "/dev/null", program] for program in programs if program.exists()),
        ]
        env = {
            name: value
            for name, value in os.environ.items()
            if any(part in name.upper() for part in self.KEPT_VARIABLES)
        }
        env |= {
            "HOME": str(self.home),
            "USER": "user",
            "PATH": f"{self.folder}/bin:/usr/bin:/bin",
            "CUDA_VISIBLE_DEVICES": "",
            "YOKE_FASHION_MNIST_URL": (self.folder / "mirror").as_uri(),
        }
        return run_after_mounts(
            mounts, [*BECOME_USER, f"--wd={self.home}", *words], env | variables
        )
