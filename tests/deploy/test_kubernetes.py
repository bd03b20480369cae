"""The manifests: built as the manual says, held to their schema, and their pods run."""

import base64
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from kubernetes_validate import validate

from support.containers import Container
from support.image import ROOT
from support.manual import commands

OLDEST_KUBERNETES = "1.29"


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """By kind and name."""
    clone = tmp_path_factory.mktemp("clone")
    ignored = shutil.ignore_patterns("credentials")
    shutil.copytree(ROOT / "deploy", clone / "deploy", ignore=ignored)
    provision, apply = commands("deployment", "Kubernetes")[:2]
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(provision, shell=True, cwd=clone, env=os.environ | path, check=True)
    assert apply.startswith("kubectl apply -k ")
    built = subprocess.check_output(["kubectl", "kustomize", apply.split()[3]], cwd=clone)
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(built)}


def test_every_object_fits_its_schema(objects):
    assert {kind for kind, _ in objects} == {"Job", "PersistentVolumeClaim", "Secret", "Service"}
    for item in objects.values():
        validate(item, OLDEST_KUBERNETES, strict=True)


def test_the_service_leads_to_the_server(objects):
    service = objects["Service", "wzfl-server"]["spec"]
    template = objects["Job", "wzfl-server"]["spec"]["template"]
    (container,) = template["spec"]["containers"]
    (listen,) = (item["value"] for item in container["env"] if item["name"] == "WZFL_LISTEN")
    assert service["selector"].items() <= template["metadata"]["labels"].items()
    assert listen == f"0.0.0.0:{service['ports'][0]['port']}"


def test_the_pods_train(objects, engine):
    sites = objects["Job", "wzfl-sites"]["spec"]
    assert (sites["completionMode"], sites["parallelism"]) == ("Indexed", sites["completions"])
    server = Pod(engine, objects, "wzfl-server")
    server.process.says("listening")
    for probe in ("startupProbe", "livenessProbe"):
        engine.execute(server.container, server.spec[probe]["exec"]["command"]).succeeds()
    pods = [Pod(engine, objects, "wzfl-sites", index) for index in range(sites["completions"])]

    for pod in [server, *pods]:
        pod.process.succeeds()
        assert all(json.loads(line)["message"] for line in pod.process.log.splitlines())
        assert not engine.compiled_anew(pod.container)
    summary = json.loads((server.folder / "runs" / "digits" / "summary.json").read_text())
    assert summary["metrics"]["accuracy"] > 0.9


class Pod:
    """Does the kubelet's work for the little that these manifests ask of it."""

    def __init__(self, engine, objects, job, index=None):
        self._engine, self._objects, self._index = engine, objects, index
        name = job if index is None else f"{job}-{index}"
        self.folder = engine.folder / name
        pod = objects["Job", job]["spec"]["template"]["spec"]
        security = pod["securityContext"]
        assert f"{security['runAsUser']}:{security['runAsGroup']}" == engine.image.user
        for volume in pod["volumes"]:
            self._fill(self.folder / volume["name"], volume, security["fsGroup"])
        for spec in pod.get("initContainers", []):
            engine.start(self._create(f"{name}-init", spec, online=False)).succeeds()
        (self.spec,) = pod["containers"]
        self.container = self._create(name, self.spec, online=True)
        self.process = engine.start(self.container)

    def _fill(self, folder, volume, group):
        folder.mkdir(parents=True)
        shutil.chown(folder, group=group)
        folder.chmod(0o2775)
        source = volume.get("secret") or volume.get("projected") or {}
        files = dict(self._secret(source["secretName"])) if "secretName" in source else {}
        for secret in (part["secret"] for part in source.get("sources", [])):
            data = self._secret(secret["name"])
            files |= {item["path"]: data[item["key"]] for item in secret["items"]}
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(base64.b64decode(text))
            (folder / name).chmod(source["defaultMode"])

    def _secret(self, name):
        return self._objects["Secret", name]["data"]

    def _create(self, name, spec, online):
        assert spec["securityContext"]["readOnlyRootFilesystem"]
        environment = {item["name"]: self._value(item) for item in spec.get("env", [])}
        mounts = []
        for mount in spec["volumeMounts"]:
            part = mount.get("subPathExpr", "")
            for variable, value in environment.items():
                part = part.replace(f"$({variable})", value)
            if mount["mountPath"] != "/tmp":  # the engine has its own
                folder = self.folder / mount["name"] / part
                mounts.append((folder, mount["mountPath"], mount.get("readOnly", False)))
        container = Container(name, spec["args"], environment, mounts, online, spec.get("command"))
        self._engine.create(container)
        return container

    def _value(self, variable):
        if "value" in variable:
            return variable["value"]
        assert "job-completion-index" in variable["valueFrom"]["fieldRef"]["fieldPath"]
        return str(self._index)
