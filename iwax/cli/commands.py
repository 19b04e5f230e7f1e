"""What each command does: check its files first, then call the library."""

import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

import iwax
from iwax.datasets import Corpus, load_corpus, write_scores
from iwax.screening.files import check_output, check_writable, showable


def screen(arguments: Namespace) -> None:
    """Print a line for each file, and write the table and the report."""
    _check_outputs([arguments.csv, arguments.report], arguments.paths)
    screening = iwax.screen(arguments.paths, arguments.model, csv=arguments.csv, callback=_print)
    print(screening.summary, file=sys.stderr)
    if arguments.report and (screening.rows or not screening.n_files):
        try:
            if screening.n_unscreened:
                raise KeyboardInterrupt
            screening.to_html(arguments.report, max_maps=arguments.maps)
        except KeyboardInterrupt:  # the user wants to stop, and the maps are what takes long
            screening.to_html(arguments.report, max_maps=0)
            raise
    if screening.n_unscreened:
        raise KeyboardInterrupt


def fit(arguments: Namespace) -> None:
    """Save a model that has thresholds, and print how it did on the held-out clips."""
    out = Path(arguments.out).expanduser().absolute()
    check_writable(next(folder for folder in [out, *out.parents] if folder.exists()), out)
    if arguments.model and arguments.layers is not None:
        raise ValueError("--model keeps a detector as it is. Leave --layers out.")
    corpora = {name: _load_training_clips(name, arguments) for name in arguments.corpora}
    corpus = Corpus.concat(corpora) if len(corpora) > 1 else corpora[arguments.corpora[0]]
    rates = _given(false_accusations=arguments.false_accusations, misses=arguments.misses)

    from iwax.screening import fitting

    if arguments.model:
        detector = iwax.load_pretrained(arguments.model)
        model = fitting.fit_thresholds(detector, corpus.paths, corpus.labels, **rates)
    else:
        settings = _given(checkpoint=arguments.checkpoint, n_layers=arguments.layers)
        model = fitting.fit_detector(corpus, fitting.make_linear_model(**settings), **rates)
    iwax.save(model, out)
    measured = model.thresholds_
    _print(f"Saved {showable(arguments.out)}")
    _print(f"Held out: {measured['n_bonafide']:,} genuine clips, {measured['n_spoof']:,} spoofs")
    _print(f"Genuine clips called spoof: {measured['false_accusations']:.1%}")
    _print(f"Spoofs called bona fide: {measured['misses']:.1%}")
    _print(f"Inconclusive: {1 - measured['decided']:.1%}")


def score(arguments: Namespace) -> None:
    """Write a score file."""
    _check_outputs([arguments.out], [arguments.corpus, arguments.model])
    corpus = _load(arguments.corpus, arguments)
    if arguments.format == "asvspoof2019" and "label" not in corpus.table:
        raise ValueError(f"{corpus.name} has no labels, which that format needs. Choose another.")

    from iwax._steps import spoof_scores

    scores = spoof_scores(iwax.load_pretrained(arguments.model), corpus.paths)
    write_scores(arguments.out, corpus, scores, pos_label="spoof", format=arguments.format)
    _print(f"Wrote {len(corpus):,} scores to {showable(arguments.out)}")


def evaluate(arguments: Namespace) -> None:
    """Print the metrics of a score file."""
    keys = arguments.keys
    if keys and (arguments.split or Path(keys).expanduser().is_dir()):
        keys = _load(keys, arguments, missing_audio="keep", subset="all")
    report = iwax.metrics.evaluate(
        arguments.scores,
        keys,
        subset=arguments.subset,
        asv_score_file=arguments.asv_scores,
        asv_key_file=arguments.asv_keys,
        spoof_label=arguments.spoof_label,
    )
    for line in str(report).splitlines():
        _print(showable(line))


def _load(name: str, arguments: Namespace, **overrides: Any) -> Corpus:
    options = {key: getattr(arguments, key) for key in ("split", "subset", "spoof_label")}
    return load_corpus(name, **options | overrides)


def _load_training_clips(name: str, arguments: Namespace) -> Corpus:
    try:
        return _load(name, arguments)
    except ValueError:
        if arguments.split is None:
            with suppress(ValueError):
                return _load(name, arguments, split="train")
        raise


def _check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    taken = {Path(name).expanduser().resolve() for name in inputs}
    for name in (name for name in outputs if name is not None):
        check_output(name)
        if (path := Path(name).expanduser().resolve()) in taken:
            raise ValueError(f"{name} is named twice, and would be overwritten. Change one name.")
        taken.add(path)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _print(line: object) -> None:
    """Print above the progress bar, at once, and in whatever encoding the terminal has."""
    encoding = sys.stdout.encoding or "utf-8"
    tqdm.write(str(line).encode(encoding, "backslashreplace").decode(encoding), sys.stdout)
    sys.stdout.flush()
