"""Why one clip was flagged, where a recording is suspect, and whether a corpus has shortcuts."""

from iwax.explain.attribution import attribute
from iwax.explain.auditing import Audit, audit
from iwax.explain.listening import Sound, resynthesize
from iwax.explain.maps import Attribution
from iwax.explain.prosody import Prosody, describe_prosody
from iwax.explain.removal import Faithfulness, faithfulness
from iwax.explain.scanning import Timeline, scan

__all__ = [
    "Attribution",
    "Audit",
    "Faithfulness",
    "Prosody",
    "Sound",
    "Timeline",
    "attribute",
    "audit",
    "describe_prosody",
    "faithfulness",
    "resynthesize",
    "scan",
]
