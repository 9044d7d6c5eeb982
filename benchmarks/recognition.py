"""Measures how well questions are recognised, on the wordings in wordings.yaml. It loads no model."""

import argparse
from pathlib import Path

import yaml

from pipeline.checks.questions import recognize

WORDINGS = yaml.safe_load(Path(__file__).with_name("wordings.yaml").read_text(encoding="utf-8"))
MODEL_KINDS = ("ordinary", "code")  # the model should answer these
SAME_KIND = {"describe": "summary", "transcript": "said"}  # the wordings do not tell these apart


def fill(wording: str, x: str, y: str = "", topic: str = "") -> str:
    """Put things into a wording. `x` and `y` are given with their indefinite article."""
    the_x, the_y = (f"the {thing.partition(' ')[2]}" for thing in (x, y))
    return wording.format(a_x=x, the_x=the_x, a_y=y, the_y=the_y, topic=topic)


def is_recognised(kind: str, wording: str) -> bool:
    """A tentative reading of an ordinary question is right, since it gives way unless it finds something."""
    question = recognize(fill(wording, "a dog", "a red car", "budget"))
    if kind in MODEL_KINDS:
        return question is None or question.is_tentative
    expected = {"_x}": "a dog", "_y}": "a red car", "{topic}": "budget"}
    phrases = tuple(phrase for placeholder, phrase in expected.items() if placeholder in wording)
    return bool(
        question and SAME_KIND.get(question.kind, question.kind) == kind and question.phrases == phrases
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=WORDINGS, default="test", help="Misses are printed only for dev.")
    split = parser.parse_args().split
    for kind, wordings in WORDINGS[split].items():
        missed = [wording for wording in wordings if not is_recognised(kind, wording)]
        print(
            f"{kind:12} {len(wordings) - len(missed):3} of {len(wordings)}",
            *(missed if split == "dev" else ()),
            sep="  ",
        )


if __name__ == "__main__":
    main()
