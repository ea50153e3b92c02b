import copy
from pathlib import Path

import pytest

import hotrow

kubernetes_validate = pytest.importorskip("kubernetes_validate")
yaml = pytest.importorskip("yaml")

MANIFEST = Path(__file__).parents[3] / "packaging/kubernetes/pod.yaml"
DOCUMENTS = {document["kind"]: document for document in yaml.safe_load_all(MANIFEST.read_text())}
POD = DOCUMENTS["Pod"]["spec"]


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_it_fits_the_schema_which_refuses_a_misspelt_key(kind):
    kubernetes_validate.validate(DOCUMENTS[kind], "1.34", strict=True)
    wrong = copy.deepcopy(DOCUMENTS[kind])
    wrong["spec"]["misspelt"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(wrong, "1.34", strict=True)


def test_both_containers_have_the_default_socket_and_this_version(monkeypatch):
    monkeypatch.delenv("HOTROW_SOCKET", raising=False)
    mount = {"name": "socket", "mountPath": str(Path(hotrow.Client().socket).parent)}
    assert all(mount in each["volumeMounts"] for each in POD["initContainers"] + POD["containers"])
    assert POD["initContainers"][0]["image"] == f"hotrow:{hotrow.__version__}"
