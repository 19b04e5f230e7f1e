"""The commands' options and help."""

import argparse
from importlib.metadata import version
from textwrap import dedent, indent
from typing import Any, NoReturn

_EXIT_CODES = """
exit codes:
  0    the work is done, whatever the verdicts
  1    an error stopped it
  2    the arguments are wrong
  130  it was interrupted; screen keeps the rows that it finished
  141  the reader of its output has gone"""
_MODEL = "iwax-base, a folder that fit wrote, or a published detector's hub id, folder or file"
_CORPUS = "a known corpus's folder, a folder with bonafide and spoof folders, or a CSV of files"


class _Parser(argparse.ArgumentParser):
    def __init__(self, examples: str, **options: Any) -> None:
        epilog = f"examples:{indent(dedent(examples), '  ')}{_EXIT_CODES}"
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(epilog=epilog, formatter_class=formatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"iwax: error: {message}. See {self.prog} --help.\n")


def make_parser() -> argparse.ArgumentParser:
    """Return the parser of all four commands."""
    parser = _Parser(
        prog="iwax",
        description="Detect spoofed speech. Results go to stdout, and progress to stderr.",
        examples="""
            iwax screen inbox --report report.html
            iwax fit clips.csv --out detector
            iwax score detector LA --split dev --out scores.tsv
            iwax evaluate scores.tsv LA --split dev
        """,
    )
    parser.add_argument("--version", action="version", version=f"iwax {version('iwax')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add_command in (_add_screen, _add_fit, _add_score, _add_evaluate):
        add_command(commands).add_argument(
            "--traceback", action="store_true", help="show where an error came from"
        )
    return parser


def _add_screen(commands: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        "screen",
        help="give each file a verdict, and write a report",
        description="Give each file a verdict: bonafide, spoof, inconclusive, no_speech or\n"
        "unreadable. Each line has the verdict, the log-odds of spoof, the file and why.",
        examples="""
            iwax screen call.m4a
            iwax screen inbox --csv verdicts.csv --report report.html
            iwax screen inbox --model detector
        """,
    )
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files and folders")
    parser.add_argument("--model", metavar="NAME", help=f"{_MODEL} (default: iwax-base)")
    parser.add_argument("--csv", metavar="FILE", help="write the table here, as the work goes on")
    parser.add_argument("--report", metavar="FILE.html", help="write a report here")
    parser.add_argument(
        "--maps", type=_count, default=10, metavar="N", help="the report's most maps (default: 10)"
    )
    return parser


def _add_fit(commands: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        "fit",
        help="fit a detector and its thresholds on labelled clips",
        description="Fit a detector on about 70% of the clips, and its thresholds on the rest.",
        examples="""
            iwax fit clips.csv --out detector
            iwax fit LA more_clips --out detector --false-accusations 0.01
            iwax fit clips.csv --model AASIST.pth --out calibrated
        """,
    )
    parser.add_argument("corpora", nargs="+", metavar="CORPUS", help=_CORPUS)
    parser.add_argument("--out", required=True, metavar="FOLDER", help="where to save the model")
    _add_corpus_options(parser, "the part to read (default: train, if there are several)")
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--model", metavar="NAME", help="keep this detector, and fit only its thresholds"
    )
    source.add_argument(
        "--checkpoint", metavar="NAME", help="the front-end (default: facebook/wav2vec2-base-960h)"
    )
    parser.add_argument("--layers", type=_count, metavar="N", help="its layers to use (default: 4)")
    for option, errors in [
        ("--false-accusations", "genuine clips that may be called spoof (default: 0.03)"),
        ("--misses", "spoofs that may be called bona fide (default: 0.06)"),
    ]:
        parser.add_argument(option, type=float, metavar="SHARE", help=f"the share of {errors}")
    return parser


def _add_score(commands: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        "score",
        help="write a score file for a corpus",
        description="Write an ASVspoof score file, in which higher means bona fide.",
        examples="""
            iwax score detector LA --split dev --out scores.tsv
            iwax score iwax-base clips.csv --out scores.txt --format asvspoof2021
        """,
    )
    parser.add_argument("model", metavar="MODEL", help=_MODEL)
    parser.add_argument("corpus", metavar="CORPUS", help=_CORPUS)
    parser.add_argument("--out", required=True, metavar="FILE", help="where to write the scores")
    _add_corpus_options(parser, "the part to score, such as dev or eval")
    formats = ["asvspoof5", "asvspoof2021", "asvspoof2019"]
    parser.add_argument("--format", choices=formats, default=formats[0], help="default: asvspoof5")
    return parser


def _add_evaluate(commands: Any) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        "evaluate",
        help="print the error rates of a score file",
        description="Print the error rates of a score file, in which higher means bona fide.",
        examples="""
            iwax evaluate scores.tsv keys.txt
            iwax evaluate scores.tsv LA --split dev
        """,
    )
    parser.add_argument("scores", metavar="SCORES", help="a score file")
    parser.add_argument(
        "keys", nargs="?", metavar="KEYS", help="a key file or corpus, unless SCORES has labels"
    )
    _add_corpus_options(parser, "the part of the corpus that was scored")
    parser.add_argument("--asv-scores", metavar="FILE", help="a verifier's scores, for the t-DCF")
    parser.add_argument("--asv-keys", metavar="FILE", help="their keys, for ASVspoof 2021")
    return parser


def _add_corpus_options(parser: argparse.ArgumentParser, split: str) -> None:
    parser.add_argument("--split", metavar="NAME", help=split)
    parser.add_argument(
        "--subset", default="eval", metavar="NAME", help="of ASVspoof 2021's keys (default: eval)"
    )
    parser.add_argument(
        "--spoof-label", metavar="LABEL", help="the spoof class, if the labels are such as 0 and 1"
    )


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)
