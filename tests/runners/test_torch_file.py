"""PyTorch's files as the source, with a real PyTorch."""

import zipfile

import pytest

import trtdebug
from tests import graphs
from trtdebug.errors import SetupError

pytestmark = pytest.mark.filterwarnings("ignore")
torch = pytest.importorskip("torch")
READS_TORCHSCRIPT = hasattr(torch.jit, "load")
VALUES = graphs.noise(4, 8)


def causes_against(source):
    model = graphs.save(source.with_suffix(".onnx"), "(float[4, 8] x) => (float[4, 8] y) { y = Identity(x) }")
    report = trtdebug.compare(model, VALUES, reference=source, backend="emulated")
    return [finding.cause for finding in report.findings]


def test_an_exported_program(tmp_path):
    module = torch.nn.BatchNorm1d(8, eps=1e-12).eval()
    torch.export.save(torch.export.export(module, (torch.from_numpy(VALUES),)), str(tmp_path / "net.pt2"))
    assert causes_against(tmp_path / "net.pt2") == []


@pytest.mark.skipif(not READS_TORCHSCRIPT, reason="this PyTorch has no TorchScript")
@pytest.mark.parametrize(("training", "causes"), [(True, ["training-mode"]), (False, [])])
def test_torchscript(tmp_path, training, causes):
    module = torch.nn.BatchNorm1d(8, eps=1e-12).train(training)
    torch.jit.save(torch.jit.script(module), str(tmp_path / "net.pt"))
    assert causes_against(tmp_path / "net.pt") == causes


@pytest.mark.skipif(READS_TORCHSCRIPT, reason="this PyTorch has TorchScript")
def test_a_pytorch_without_torchscript_says_so(tmp_path):
    with zipfile.ZipFile(tmp_path / "net.pt", "w") as archive:
        archive.writestr("net/code/__torch__.py", "")
    with pytest.raises(SetupError, match=r"net\.pt: is TorchScript, which PyTorch"):
        causes_against(tmp_path / "net.pt")
