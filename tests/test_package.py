import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path


def test_light_parts_do_not_import_torch():
    code = (
        "import sys, iwax; iwax.load_audio, iwax.Audio; from iwax.datasets import *; "
        "from iwax.metrics import *; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_the_quickstart_runs_on_a_corpus_folder(checkpoint, corpus, tmp_path, monkeypatch, capsys):
    for row, clip in enumerate(corpus):
        folder = tmp_path / ("train" if row < 40 else "dev") / clip.label
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(clip.path, folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["quickstart.py", ".", "--checkpoint", checkpoint])
    runpy.run_path(Path(__file__).parents[1] / "examples" / "quickstart.py")
    output = capsys.readouterr().out
    assert "Using 40 of 40 train clips" in output
    assert float(re.search(r"Held-out EER: (.*)%", output)[1]) <= 20
    assert (tmp_path / "quickstart.png").stat().st_size > 1000


LAYERS = [
    {"_files", "_utils", "_labels", "_scoring"},
    *({name} for name in ("audio", "datasets", "metrics", "model_selection", "plots", "nn")),
    *({name} for name in ("training", "extractor", "classifier")),
    {"detectors", "calibration"},
    {"explain", "study", "sasv"},
    {"persistence"},
]


def test_imports_run_one_way():
    package = Path(__file__).parents[1] / "iwax"
    layer = {name: number for number, names in enumerate(LAYERS) for name in names}
    for file in set(package.rglob("*.py")) - {package / "__init__.py"}:
        part = file.relative_to(package).parts[0].removesuffix(".py")
        for used in re.findall(r"^ *from iwax(?:\.| import )(\w+)", file.read_text(), re.MULTILINE):
            assert used == part or layer[used] < layer[part] or not layer[used], (file, used)
