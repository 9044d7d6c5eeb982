"""What a setting costs in quality, against unquantized `exact`: `python -m benchmarks.quality`.

It fails if more than 3% of the questions are lost, or if the descriptions' distributions move too far.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from benchmarks.scoring import Score, Scorer, read_questions
from benchmarks.timing import SHARED_MEDIA
from pipeline import Settings
from pipeline.media import probe
from pipeline.settings import DEFAULT_MODEL, Detail, Quantize

MAX_LOST = 0.03
MAX_DIVERGENCE = 0.15  # nats a token


def divergence(reference: Score, score: Score) -> np.ndarray:
    """Kullback-Leibler, at each token of the reference's description."""
    expected = reference.distributions.astype(np.float32)
    return np.asarray((np.exp(expected) * (expected - score.distributions)).sum(1))


def report(label: str, pairs: Sequence[tuple[Score, Score]]) -> tuple[float, float]:
    """Print a row. Returns the share of questions lost, and the divergence."""
    sides = list(zip(*pairs, strict=True))
    rights = [np.concatenate([score.is_right for score in side]) for side in sides]
    odds = [np.concatenate([score.right_log_probability for score in side]).mean() for side in sides]
    moved = float(np.concatenate([divergence(*pair) for pair in pairs]).mean())
    same = np.concatenate([a.distributions.argmax(1) == b.distributions.argmax(1) for a, b in pairs]).mean()
    print(
        f"| {label} | {rights[1].sum()} ({rights[0].sum()}) of {len(rights[0])} "
        f"| {odds[1]:.2f} ({odds[0]:.2f}) | {moved:.3f} | {same:.0%} |"
    )
    return rights[0].mean() - rights[1].mean(), moved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="?", type=Path, default=SHARED_MEDIA / "questions.jsonl")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--detail", choices=get_args(Detail), default="balanced")
    parser.add_argument("--quantize", choices=get_args(Quantize), default="auto")
    options = parser.parse_args()
    if not options.questions.is_file():
        parser.error(f"{options.questions} does not exist; name a file of questions")

    exact = Scorer(Settings(model=options.model, detail="exact", quantize="none"))
    tried = Scorer(Settings(model=options.model, detail=options.detail, quantize=options.quantize))
    by_kind: dict[str, list[tuple[Score, Score]]] = {}
    for path, questions in read_questions(options.questions).items():
        reference = exact.reference(path, questions)
        score = tried.score(path, questions, reference)
        by_kind.setdefault(probe(path, path.name).kind, []).append((reference, score))
        print(f"\n{path.name}: divergence {divergence(reference, score).mean():.3f}")
        for label, side in (("reference", reference), ("tried", score)):
            text = " ".join(exact.tokenizer.backend.decode(side.description.tolist()).split())
            marks = "".join("+" if is_right else "-" for is_right in side.is_right)
            print(f"  {label:9} {marks} {side.visual_tokens[0]:4} tokens: {text}", flush=True)

    print(f"\n--detail {options.detail} --quantize {options.quantize}; in brackets, the reference\n")
    print(
        "| | Right | Log-probability of the right letter | Divergence | Same next token |"
        + "\n|---"
        + "|---" * 4
        + "|"
    )
    for kind, pairs in by_kind.items():
        report(f"{kind.capitalize()}s", pairs)
    lost, moved = report("All", [pair for pairs in by_kind.values() for pair in pairs])
    if lost > MAX_LOST or moved > MAX_DIVERGENCE:
        sys.exit(f"Failed: at most {MAX_LOST:.0%} may be lost, with a divergence of {MAX_DIVERGENCE}.")
    print("\nPassed.")


if __name__ == "__main__":
    main()
