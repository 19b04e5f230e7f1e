from .frontend import FrontEnd as FrontEnd
from .frontend import Geometry as Geometry
from .wav2vec2 import FRONT_ENDS as FRONT_ENDS
