"""The patterns by which a question is recognised.

They match a question's template, in which each thing is an X and each word that has synonyms is the name of
its group in vocabulary.py: "When does the dog show up?" is "when does X APPEAR up".
"""

import re
from collections.abc import Sequence
from typing import Literal

QuestionKind = Literal[
    "find",  # the /find command
    "when",
    "exists",
    "count",
    "first_time",
    "last_time",
    "which_first",
    "is_before",
    "is_after",
    "next",
    "previous",
    "opening",
    "closing",
    "which_file",
    "describe",
    "summary",
    "said",  # something particular about the speech
    "transcript",  # what is said, in general
    "when_said",
]

# These two match the question's own words. All the others match its template.
TIME_OF_DAY = (
    r"(?<!at )\bwhat (?:s |is )?(?:the )?time\b.*\b(?:clocks?|watch|timer|shows?|showing|displays?|reads?)\b"
    r"(?! up| us)|\bwhat time (?:is|was) (?:it|shown|displayed)(?: on| in| here|$)"
)
NEGATED = (
    r"\b(?:there (?:is |are |s )?no|is not|not (?:in|on|visible|shown)"
    r"|(?:isn|aren) t(?! (?:it|there|they)$))\b"
)

ADVICE = (
    r"should (?!i (?:FIND|START|look|go|watch))\w+|how (?:do|can|could|would) (?:i|you)"
    r"|where can i|do you FIND|write X"
)
ABOUT_SPEECH = r"SAY|SPEECH|(?:brings?|brought) .*up|they (?:go over|get on to|DESCRIBE)"
NOT_ABOUT_SPEECH = r"SUMMARY|me through|(?:would you|correct to|and) SAY"
VISUAL_CUE = (
    r"VIDEO|SCENE|SCREEN|APPEAR|TIMESTAMP|FIND|PART|COUNT|(?:FIRST|LAST) look"
    r"|(?:is|are|was|were) there|there (?:s|is|are)|how far in"
    r"|(?:comes?|came|coming) (?:in|into|up|on)|in (?:it|this|here|these|them|the picture)|(?:is|was) X in"
)
ON_SCREEN = r"(?:in|on|does|do|of)(?: \w+)? (?:VIDEO|SCREEN|SCENE)|in (?:it|this|here)|which VIDEO|TIMESTAMP"
ASKS_WHEN = (
    r"when|TIMESTAMP|how (?:far|long|soon)|(?:what|which|the|at) times?|(?:what|which) (?:PART|second)"
    r"|(?:PART|SCENE)(?: \w+)? (?:where|with|has|have|APPEAR X|about)|(?:each|every) (?:time|SCENE)|time PART"
    r"|(?:FIRST|LAST) (?:time|APPEAR|PART|SCENE|look)|(?<!can i )FIND"
    r"|where .*(?:VIDEO|APPEAR|SAY|comes? (?:up|on))"
)
PRONOUN = r"them|him|her|that|those|he|she"
ABOUT_THE_CHAT = r"(?:you|u)(?: just)? SAY|what (?:do|can) i SAY"
IMPERSONAL_SPEECH = r"SPEECH|(?:s|is|was|being|gets|anything|everything) SAY"
PARTICULARS = r"how|who|when|where|FIRST|LAST|START|END"
WHAT = r"what(?! (?:times?|PART|second)\b)|whatever"

# The first pattern that matches gives the kind. None leaves the question to the model.
Rules = Sequence[tuple[str, QuestionKind | None]]
ONE_THING: Rules = (
    (r"how (?:far|long) .*(?:BEFORE|until)", "first_time"),
    (rf"^(?=.*\b(?:{WHAT}|things?|SCENE|DESCRIBE)\b).*\bBEFORE", "previous"),
    (
        rf"^(?=.*\b(?:{WHAT}|things?|SCENE|DESCRIBE|where does)\b)"
        r".*\b(?:AFTER(?! to)|X is gone|then|to from)",
        "next",
    ),
    (r"BEFORE|AFTER", None),
    (r"(?:what|which) (?:PART|SCENE|times?) (?!.*(?:FIRST|LAST|for good))\w+", "when"),
    (
        r"(?<!in )which (?:of )?(?:\w+ ){0,2}?(?:VIDEO|photos?|pictures?|images?)|in which (?:VIDEO|of)",
        "which_file",
    ),
    (r"which (?:is the )?ones?|which of|what VIDEO|(?:VIDEO|these|uploaded) .*which(?! PART)", "which_file"),
    (
        r"(?:FIND|identify|name|out|list|for|to|me) the (?:VIDEO )+(?:with|where|that|of|APPEAR|in which)",
        "which_file",
    ),
    (
        r"COUNT|APPEAR count|(?:count|counting|tally) .*times?|often|frequently|than once"
        r"|(?:many|much|number of|up the) (?:\w+ )?(?:times|x|SCENE|PART)|(?:multiple|several) times",
        "count",
    ),
    (rf"^(?=.*\b(?:{ASKS_WHEN})\b).*\b(?:FIRST|START APPEAR)", "first_time"),
    (rf"^(?=.*\b(?:{ASKS_WHEN})\b).*\b(?:LAST|for good)", "last_time"),
    (r"FIRST X .*APPEAR", "first_time"),
    (
        r"^(?!.*\bwhe(?:n|re)\b).*\b(?:any (?:PART|SCENE|time)|ever|(?:will|would) i FIND|if|whether)",
        "exists",
    ),
    (ASKS_WHEN, "when"),
    (
        r"what|which|how|who|where|START|END|FIRST|LAST|(?<!d )(?<!would )like|look|as"
        r"|or X|X or (?!no)\w+|APPEAR to",
        None,
    ),
    (r"is|are|was|were|does|do|did|has|have|can|could|would|any|anywhere|y n", "exists"),
)
TWO_THINGS: Rules = (
    (r"when|what HAPPEN", None),
    (r"^(?!does|is).*order|BEFORE or AFTER|AFTER or BEFORE", "which_first"),
    (r"^(?=.*\b(?:which|who|or X|vs)\b).*\b(?:FIRST|BEFORE|LAST|AFTER|second)", "which_first"),
    (r"X .*\b(?:BEFORE|FIRST|already)\b.* X", "is_before"),
    (r"X .*\b(?:(?<!is )AFTER|is AFTER(?! to)|further|once)\b.* X", "is_after"),
)
WHOLE_VIDEO: Rules = (
    (r"AFTER|BEFORE|photo|when(?! it| the VIDEO)|times?|my|SAY|SPEECH", None),
    (r"START to END", "summary"),
    (
        r"^(?=.*\b(?:what|how|DESCRIBE|SCENE|about|through|APPEAR me)\b).*\b(?:FIRST|START|SCENE one)",
        "opening",
    ),
    (r"^(?=.*\b(?:what|how|DESCRIBE|SCENE|about|through|APPEAR me)\b).*\b(?:LAST|END)", "closing"),
    (r"PART .*SUMMARY|SUMMARY .*PART|picture|image|SCENE(?! by)(?<!by SCENE)", None),
    (
        r"SUMMARY|me through|tell me about (?:this|the) VIDEO|main PART"
        r"|what (?:s|is|was) .*about(?: overall| then)?$",
        "summary",
    ),
    (
        r"DESCRIBE (?:me |in short )*(?:$|this|the|it|what|everything)|DESCRIBE(?: of|$)"
        r"|HAPPEN|(?:going|goes) on",
        "describe",
    ),
    (r"what (?:s|is) in (?:this|the) VIDEO$|what does (?:this|the) VIDEO APPEAR$", "describe"),
)


def first_match(rules: Rules, template: str) -> QuestionKind | None:
    return next((kind for pattern, kind in rules if has(pattern, template)), None)


def has(pattern: str, text: str) -> bool:
    """Return whether the pattern matches whole words anywhere in the text."""
    return bool(re.search(rf"(?<!\w)(?:{pattern})(?!\w)", text))
