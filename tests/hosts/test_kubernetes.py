"""deploy/dask-cluster.yaml under the Dask operator's schema, with Kubernetes's strict ones."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

ROOT = Path(__file__).parents[2]
SCHEMAS = ROOT / "build/hosts/schemas"  # which build-images fetches
KUBERNETES = "kubernetes_validate/kubernetes-json-schema/v1.37.0-local-strict/_definitions.json"
OPERATOR = "dask_kubernetes/operator/customresources/templates.yaml"
MANIFEST = (ROOT / "deploy/dask-cluster.yaml").read_text()


def closed(schema):
    """Kubernetes drops an unknown field in silence. Here it is a fault."""
    if "properties" not in schema:
        return schema
    inner = {name: closed(each) for name, each in schema["properties"].items()}
    return schema | {"properties": inner, "additionalProperties": False}


def faults(manifest):
    operator = yaml.safe_load((SCHEMAS / OPERATOR).read_text())["definitions"]
    every = json.loads((SCHEMAS / KUBERNETES).read_text())["$defs"]
    every |= {name: closed(schema) for name, schema in operator.items()}
    text = json.dumps({"$defs": every, "$ref": "#/$defs/dask.k8s.api.v1.DaskCluster"})
    schema = json.loads(re.sub(r'"[^"]*#/(definitions|\$defs)/', '"#/$defs/', text))
    cluster = yaml.safe_load(manifest)
    assert (cluster["apiVersion"], cluster["kind"]) == ("kubernetes.dask.org/v1", "DaskCluster")
    found = Draft202012Validator(schema).iter_errors({"spec": cluster["spec"]})
    return [each.message for each in found]


def test_the_manifest_is_valid():
    assert not faults(MANIFEST)


@pytest.mark.parametrize("field", ["replicas", "readinessProbe", "targetPort"])
def test_a_misspelt_field_would_be_found(field):
    assert faults(MANIFEST.replace(field, f"{field}x"))
