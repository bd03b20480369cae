"""The Dockerfile, carried out without a container engine.

bubblewrap stands in for the engine, and this machine's /usr for the base image.
"""

import json
import os
import shlex
import subprocess
from pathlib import Path
from string import Template

from dockerfile_parse import DockerfileParser

ROOT = Path(__file__).parents[2]
DOCKERFILE = ROOT / "deploy" / "Dockerfile"

_BASE_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin", "LANG": "C.UTF-8"}
_CONTEXT_MOUNT = "--mount=type=bind,target=/source"


class Image:
    def __init__(self, folder):
        self.files, self._context = folder / "files", folder / "context"
        self.environment, self.user, self.workdir = dict(_BASE_ENVIRONMENT), "0:0", "/"
        for name in ("usr", "etc", "dev", "proc", "tmp", "opt", "root", "source"):
            (self.files / name).mkdir(parents=True)
        for name in ("bin", "lib", "lib64"):
            (self.files / name).symlink_to(f"usr/{name}")
        self._gather_context()
        with DOCKERFILE.open("rb") as file:
            for step in DockerfileParser(fileobj=file).structure:
                self._carry_out(step["instruction"], step["value"])

    def path(self, inside):
        return self.files / inside.lstrip("/")

    def sandbox(self, options, environment, writable=False):
        """The start of a command that runs in the image, with nothing of this process's own."""
        return [
            *("bwrap", "--die-with-parent", "--unshare-pid", "--clearenv"),
            *("--bind" if writable else "--ro-bind", self.files, "/"),
            *("--ro-bind", "/usr", "/usr", "--dev", "/dev", "--proc", "/proc"),
            *options,
            *(
                word
                for item in (self.environment | environment).items()
                for word in ("--setenv", *item)
            ),
            *("--chdir", self.workdir),
        ]

    def _gather_context(self):
        lines = DOCKERFILE.with_suffix(".dockerignore").read_text().splitlines()
        assert "*" in lines
        self._context.mkdir()
        allowed = [line[1:] for line in lines if line.startswith("!")]
        subprocess.run(["cp", "-R", "--parents", *allowed, self._context], cwd=ROOT, check=True)

    def _carry_out(self, instruction, value):
        match instruction:
            case "FROM":
                version = value.removeprefix("python:").removesuffix("-slim")
                assert Path("/usr/bin/python3").resolve().name == f"python{version}"
            case "ENV":
                for name, _, text in (pair.partition("=") for pair in shlex.split(value)):
                    self.environment[name] = Template(text).substitute(self.environment)
            case "COPY":
                *sources, target = value.split()
                if target.endswith("/"):
                    self.path(target).mkdir(parents=True)
                subprocess.run(
                    ["cp", "-R", *sources, self.path(target)], cwd=self._context, check=True
                )
            case "RUN":
                self._run(value)
            case "USER":
                self.user = value
            case "WORKDIR":
                self.workdir = value
            case "ENTRYPOINT":
                self.entrypoint = json.loads(value)
            case _:
                assert instruction in ("COMMENT", "EXPOSE", "CMD")

    def _run(self, line):
        options, environment = ["--cap-add", "ALL", "--ro-bind", "/etc", "/etc"], {}
        if line.startswith(_CONTEXT_MOUNT):
            options += ["--ro-bind", self._context, "/source", *_pip_settings()]
            environment = {key: os.environ[key] for key in os.environ if key.startswith("PIP_")}
        command = ["sh", "-c", line.removeprefix(_CONTEXT_MOUNT)]
        subprocess.run([*self.sandbox(options, environment, writable=True), *command], check=True)
        # A layer is a tar file, which keeps whole seconds.
        for path in self.files.rglob("*"):
            os.utime(path, (int(path.lstat().st_mtime),) * 2, follow_symlinks=False)


def _pip_settings():
    """pip finds packages in the way that this machine has been set up to."""
    folder = Path.home() / ".config" / "pip"
    return ["--ro-bind-try", folder, "/root/.config/pip"]
