"""Puts findings into sentences. Every time in them comes from a span, never from the model."""

from collections.abc import Sequence

from pipeline.conversation import Findings, Passage, Span
from pipeline.strings import clock, pluralize

MAX_LISTED = 12


def at(seconds: float) -> str:
    return clock(round(seconds))


def between(start: float, end: float) -> str:
    return at(start) if at(start) == at(end) else f"{at(start)}\N{EN DASH}{at(end)}"


def listed(spans: Sequence[Span]) -> str:
    times = [between(span.start, span.end) for span in spans[:MAX_LISTED]]
    if len(spans) > MAX_LISTED:
        times.append(pluralize(len(spans) - MAX_LISTED, "more time"))
    return " and ".join(filter(None, [", ".join(times[:-1]), times[-1]]))


def sure_spans(findings: Findings) -> list[Span]:
    return [span for span in findings.spans if span.sure and span.source == "seen"]


def seen_at(findings: Findings) -> str:
    """Say where the phrase is seen, where it is only possible, or that it is not seen."""
    sure, subject = sure_spans(findings), quoted(findings.phrase)
    possible = [span for span in findings.spans if not span.sure and span.source == "seen"]
    if findings.upload.info.kind == "image":
        return f"{subject} is {'seen' if sure else 'possibly there' if possible else 'not seen'}."
    if sure:
        also = f" It is possibly also at {listed(possible)}." if possible else ""
        return f"{subject} is seen at {listed(sure)}.{also}"
    if possible:
        return f"{subject} is possibly at {listed(possible)}, but the check is not sure."
    return f"{subject} is not seen."


def quoted_passages(spans: Sequence[Span]) -> list[str]:
    best = sorted(spans, key=lambda span: not span.sure)[:MAX_LISTED]
    lines = [
        f"- {at(span.start)} {'' if span.sure else 'possibly related, '}{span.source}: {quoted(span.text)}"
        for span in sorted(best, key=lambda span: span.start)
    ]
    return [*lines, f"- and {len(spans) - MAX_LISTED} more"] if len(spans) > MAX_LISTED else lines


def main_passages(passages: Sequence[Passage], total: int) -> str:
    lead = (
        "This is said:"
        if len(passages) == total
        else f"These are the main passages of the {total} that are said:"
    )
    return "\n".join([lead, *(f"- {at(passage.start)} {quoted(passage.text)}" for passage in passages)])


def coverage(all_findings: Sequence[Findings]) -> str:
    """Say how much was checked."""
    per_file = {findings.upload.id: 0 for findings in all_findings}
    for findings in all_findings:
        per_file[findings.upload.id] = max(per_file[findings.upload.id], findings.frames_checked)
    frames = pluralize(sum(per_file.values()), "frame")
    if not all(findings.covers_all for findings in all_findings):
        return (
            f"Checked {frames}. That is only a sample of a long video, so a brief appearance may be missed."
        )
    if len(per_file) > 1:
        return f"Checked {frames} from {len(per_file)} files."
    return (
        "Checked the photo."
        if all_findings[0].upload.info.kind == "image"
        else f"Checked {frames} from across the video."
    )


def quoted(text: str) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{text}\N{RIGHT DOUBLE QUOTATION MARK}"
