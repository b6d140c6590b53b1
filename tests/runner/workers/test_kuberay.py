"""The KubeRay example, as far as it can be tested without a cluster."""

import shlex

import yaml

from proctor.cli.main import main

from support.users import PROJECT


def test_its_command_line_parses_and_stores_the_run_on_the_volume():
    claim, job = yaml.safe_load_all((PROJECT / "examples/kuberay/rayjob.yaml").read_text())
    program, name, *words = shlex.split(job["spec"]["entrypoint"])
    given = main.get_command(None, name).make_context(name, words).params
    assert (program, given["executor"], given["sandbox"]) == ("proctor", "ray", "bubblewrap")

    head = job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    [volume] = [each for each in head["volumes"] if "persistentVolumeClaim" in each]
    [mount] = [each for each in head["containers"][0]["volumeMounts"] if each["name"] == volume["name"]]
    assert volume["persistentVolumeClaim"]["claimName"] == claim["metadata"]["name"]
    assert str(given["out"]).startswith(mount["mountPath"] + "/")
