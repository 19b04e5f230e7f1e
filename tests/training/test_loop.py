"""The loop itself, on a model small enough to check by hand."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState

from iwax import Training
from iwax._files import writing_atomically
from iwax.training.checkpoints import write_checkpoint
from iwax.training.clips import prepare_clips
from iwax.training.loop import train

LABELS = np.array(["bonafide", "spoof", "spoof", "spoof"] * 5)
CLIPS = np.random.default_rng(0).normal((LABELS == "spoof")[:, None], size=(20, 64_600))


class FirstSamples(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 2)

    def forward(self, windows):
        return super().forward(windows[:, :3])


def run(clips=CLIPS, validation=(None, None), **settings):
    settings = Training(
        **{"epochs": 4, "learning_rate": 0.1, "augment": None} | settings
    ).resolved()
    data = prepare_clips(clips, LABELS, None, *validation, settings)
    return train(FirstSamples, data, settings, torch.device("cpu"))


@pytest.mark.parametrize("accumulation_steps", [1, 3])
def test_matches_a_plain_loop(accumulation_steps):
    model, history = run(validation=(CLIPS, LABELS), accumulation_steps=accumulation_steps)
    plain, _ = run(learning_rate=0, weight_decay=0, epochs=1)  # the same start
    optimizer = torch.optim.Adam(plain.parameters(), 0.1, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4, eta_min=0.005)
    criterion, losses, weights = torch.nn.CrossEntropyLoss(torch.tensor([0.25, 0.75])), [], []
    for _ in range(4):
        optimizer.zero_grad()
        loss = criterion(
            plain(torch.tensor(CLIPS).float()), torch.tensor(LABELS == "bonafide").long()
        )
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        weights.append(plain.weight.detach().clone())
    assert history["train_loss"].tolist() == pytest.approx(losses, rel=1e-4)
    assert history["val_loss"][:3].tolist() == pytest.approx(losses[1:], rel=1e-4)
    torch.testing.assert_close(model.weight, weights[history["selected"].argmax()])


def test_validation_alone_chooses_the_epoch():
    inverted = np.where(LABELS == "spoof", "bonafide", "spoof")
    _, history = run(validation=(CLIPS, inverted), batch_size=4)
    assert history["train_loss"].is_monotonic_decreasing
    assert history["selected"].tolist() == [True, False, False, False]


def test_the_seed_decides_and_the_users_own_stream_is_untouched():
    state = torch.get_rng_state()
    first, again, other = (run(random_state=seed, batch_size=4)[0].weight for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_only_training_clips_are_cropped_at_random_and_augmented():
    starts = []

    def spoil(waveform, rng):
        starts.append(waveform[0])
        waveform[:] = 0
        return waveform

    ramps = np.tile(np.arange(100_000, dtype=np.float32), (20, 1))
    run(ramps, augment=spoil, epochs=2)
    assert len(set(starts)) == 2 * 16
    assert 0 <= min(starts) < max(starts) <= 100_000 - 64_600
    assert ramps[:, 50_000].all()


def test_speakers_are_set_aside_whole():
    speakers = np.arange(20) // 4
    data = prepare_clips(
        np.repeat(speakers, 5).reshape(20, 5) / 9, LABELS, speakers, None, None, Training()
    )
    assert len(data.validation.targets) == 4
    assert not set(data.train.hashes) & set(data.validation.hashes)
    with pytest.raises(ValueError, match="too few groups"):
        prepare_clips(CLIPS, LABELS, LABELS, None, None, Training())


CALLS = []


def silence_epoch_three(waveform, rng):
    CALLS.append(None)
    return waveform * 0 if 32 < len(CALLS) <= 48 else waveform


def test_a_non_finite_loss_stops_and_keeps_the_last_good_epoch(tmp_path, monkeypatch):
    forward = FirstSamples.forward
    monkeypatch.setattr(FirstSamples, "forward", lambda self, x: forward(self, x / x.any()))  # 0/0
    CALLS.clear()
    settings = {"augment": silence_epoch_three, "checkpoint_dir": tmp_path}
    with pytest.raises(FloatingPointError, match=r"nan in epoch 3.*Epoch 2 is kept"):
        run(**settings)
    assert torch.equal(run(**settings)[0].weight, run()[0].weight)
    assert len(CALLS) == 5 * 16


def test_another_run_never_resumes_from_this_one(tmp_path):
    for changes in [
        {},
        {},
        {"learning_rate": 0.2},
        {"clips": CLIPS + 1},
        {"augment": lambda x, _: -x},
    ]:
        resumable = run(checkpoint_dir=tmp_path, **changes)[0]
        assert torch.equal(resumable.weight, run(**changes)[0].weight)
    assert len(list(tmp_path.iterdir())) == 4
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(ValueError, match="damaged"):
        run(checkpoint_dir=tmp_path)


SCRIPT = """
import json, os, sys
from pathlib import Path
import iwax
from iwax.nn.weights import fingerprint
from iwax.detectors import AASISTDetector
from iwax.training import loop

checkpoint, folder, kill_after = sys.argv[1:]
rank, epochs, validate = os.environ.get("RANK", "0"), [], loop._Run._validate

def validate_or_die(run, epoch):
    if len(epochs) == int(kill_after):
        os._exit(9)
    epochs.append(epoch)
    return validate(run, epoch)

loop._Run._validate = validate_or_die
corpus = iwax.datasets.make_spoofing_corpus(10, duration=4.5)
finetune = iwax.FineTune(
    encoder="projected", epochs=3, batch_size=4, learning_rate=1e-3, accumulation_steps=2,
    n_trained_layers=1, augment=iwax.audio.RawBoost(), checkpoint_dir=folder + rank,
)
tuned = iwax.W2V2Extractor(checkpoint, n_layers=2, finetune=finetune)
tuned.fit(corpus.paths, corpus.labels)
backend = sum(tensor.double().sum().item() for tensor in tuned.backend_weights_.values())
result = [fingerprint(tuned).hex(), backend, tuned.history_.to_dict("list")]
Path(f"result{rank}.json").write_text(json.dumps({"model": result, "epochs": epochs}))
"""


@pytest.fixture
def launch(checkpoint, tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def launch(folder, kill_after=-1, launcher=()):
        command = [sys.executable, *launcher, "script.py", checkpoint, folder, str(kill_after)]
        assert subprocess.run(command, cwd=tmp_path, timeout=300).returncode == 9 * (kill_after > 0)
        return [json.loads(file.read_text()) for file in sorted(tmp_path.glob("result*.json"))]

    return launch


def test_a_killed_run_resumes_to_the_same_weights(launch):
    assert not launch("broken", kill_after=1)
    (resumed,), (unbroken,) = launch("broken"), launch("whole")
    assert (resumed["epochs"], unbroken["epochs"]) == ([1, 2], [0, 1, 2])
    assert resumed["model"] == unbroken["model"]


TORCHRUN = [
    *("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"),
    "--nproc-per-node=2",
]


def test_two_processes_agree_and_only_one_writes(launch, tmp_path):
    first, second = launch("epochs", launcher=TORCHRUN)
    assert first == second
    assert [file.parent.name for file in tmp_path.glob("epochs*/*")] == ["epochs0"]


BESIDE_ACCELERATE = """
import os, runpy, sys, torch
from accelerate import Accelerator

run, weights = runpy.run_path(sys.argv[1])["run"], []
for _ in range(2):  # before there is an Accelerator, and after
    weights.append(run(batch_size=8, accumulation_steps=2)[0].weight)
    assert Accelerator(cpu=True, mixed_precision="bf16").num_processes == 2
torch.save(weights, f"weights{os.environ['RANK']}.pt")
"""


def test_two_processes_beside_accelerate_learn_what_one_does(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(BESIDE_ACCELERATE)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, *TORCHRUN, "script.py", __file__]
    subprocess.run(command, cwd=tmp_path, timeout=300, check=True)
    found = [*torch.load(tmp_path / "weights0.pt"), *torch.load(tmp_path / "weights1.pt")]
    torch.testing.assert_close(found, [run(batch_size=8)[0].weight] * 4)


@pytest.mark.parametrize("mixed_precision", ["no", "bf16"])
def test_the_users_own_accelerator_and_a_fit_leave_each_other_alone(mixed_precision):
    before = run()[0].weight
    accelerator = Accelerator(mixed_precision=mixed_precision)
    try:
        assert torch.equal(run()[0].weight, before)
        assert accelerator.mixed_precision == mixed_precision
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)


def test_the_draft_of_a_killed_run_goes_with_the_next_checkpoint(tmp_path):
    killed = writing_atomically(tmp_path / "run.pt")
    killed.__enter__()
    write_checkpoint(tmp_path / "run.pt", {"epoch": 1})
    assert [file.name for file in tmp_path.iterdir()] == ["run.pt"]


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 0},
        {"learning_rate": -1},
        {"precision": "int8"},
        {"augment": "rawboost"},
        {"batch_size": 1.5},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises((ValueError, TypeError), match=next(iter(settings))):
        run(**settings)
