from .decode import load_audio as load_audio
from .filter import SincBandFilter as SincBandFilter
from .view import Audio as Audio
from .view import as_audio as as_audio
from .waveform import SAMPLE_RATE as SAMPLE_RATE
from .waveform import WINDOW_SAMPLES as WINDOW_SAMPLES
