"""With PyTorch's tensors and loaders, where it is installed."""

import numpy as np
import pytest

import minitrain

torch = pytest.importorskip("torch")


def place(device):
    return "cuda" if device == "gpu" else "cpu"


def test_tensors_go_in_and_come_out_on_their_own_device(device, classifier):
    net = minitrain.Network(classifier, device=device, keep="fc", precision="fp32")
    weight = torch.from_dlpack(net.params["fc"][0])
    weight *= 2
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.int64):
        x = (torch.randn(4, 5, device=place(device), requires_grad=True) * 3).to(dtype).T
        scores = torch.from_dlpack(net.forward(x=x, y=np.zeros(5))["fc"])
        assert scores.device == x.device
        torch.testing.assert_close(scores, x.float() @ weight.T)


def test_the_net_waits_for_the_stream_that_writes_a_tensor(device, classifier):
    if device == "cpu":
        pytest.skip("the CPU has no streams")
    net = minitrain.Network(classifier, device=device, keep="x")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(8, 4, device="cuda")
        torch.cuda._sleep(500_000_000)
        x += 1
        assert torch.from_dlpack(net.forward(x=x, y=np.zeros(8))["x"]).sum() == 32
    with pytest.raises(minitrain.Error, match="wrong-device"):
        minitrain.Network(classifier, device="cpu").forward(x=x, y=np.zeros(8))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_trains_and_a_bad_label_is_named(device, classifier, solver, data, workers):
    x, y = (
        torch.tensor(array, device="cpu" if workers else place(device)) for array in data.values()
    )
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(x, y), batch_size=8, num_workers=workers
    )
    solver |= {"test_interval": 20, "test_whole_set": True, "test_initialization": False}
    trainer = minitrain.Trainer(solver, classifier, device=device)
    y[19] = 3
    with pytest.raises(minitrain.Error, match='"batch 2 of epoch 0, row 3"'):
        trainer.fit(loader, loader)
    y[19] = 1
    assert trainer.fit(loader, loader)["f1"] == 1
