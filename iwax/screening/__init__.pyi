from .fitting import fit_detector as fit_detector
from .fitting import fit_thresholds as fit_thresholds
from .job import screen as screen
from .results import Screening as Screening
from .rows import Row as Row
from .thresholds import Thresholds as Thresholds
from .thresholds import choose_thresholds as choose_thresholds
from .thresholds import decide as decide
