import ast
import graphlib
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


PACKAGE = Path(__file__).parents[1] / "iwax"
LAYERS = [
    {"_utils", "_labels", "_steps", "_files", "_migrations"},
    *({name} for name in ("audio", "datasets", "metrics", "model_selection", "plots", "nn")),
    *({name} for name in ("inference", "training", "extractor", "detection")),
    {"classifier", "detectors", "calibration"},
    {"explain", "study", "sasv"},
    {"persistence"},
    {"screening"},
    {"cli"},
    {"__main__"},
]


def list_imports():
    """Return the modules of iwax that each one imports, inside functions too."""
    files = {
        ".".join(f.relative_to(PACKAGE.parent).with_suffix("").parts): f
        for f in PACKAGE.rglob("*.py")
    }
    files = {name.removesuffix(".__init__"): file for name, file in files.items()}
    imports = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "iwax":
                modules = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[name] |= {module if module in files else node.module for module in modules}
    return imports


def test_imports_run_one_way_and_in_no_circle():
    layer = {name: number for number, names in enumerate(LAYERS) for name in names}
    imports = list_imports()
    for module, used in imports.items():
        for part, other in ((module.split(".")[1], name.split(".")[1]) for name in used):
            assert other == part or layer[other] < layer[part] or not layer[other], (module, other)
    graphlib.TopologicalSorter(imports).prepare()
