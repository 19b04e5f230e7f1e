import subprocess
import sys


def test_light_parts_do_not_import_torch():
    code = (
        "import sys, iwax; iwax.load_audio, iwax.Audio; from iwax.datasets import *; "
        "from iwax.metrics import *; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
