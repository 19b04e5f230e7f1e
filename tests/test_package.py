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
