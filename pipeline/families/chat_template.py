"""A conversation as one string: by the checkpoint's chat template, a Jinja file or a preset."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from pipeline.errors import FrametalkError, error_summary

# As transformers has it: each message is a role and its parts, of the types "image", "video" and "text".
TemplateMessages = list[dict[str, Any]]

FIRST, SECOND, THIRD = "\0a", "\0b", "\0c"  # texts for trying a template out


@dataclass(frozen=True)
class Preset:
    question: str
    answer: str
    opening: str = ""  # the system prompt, unless the user gives one
    after_opening: str = "\n\n"
    has_system: bool = True

    def __call__(self, conversation: TemplateMessages, eos: str) -> str:
        system = next((m["content"] for m in conversation if m["role"] == "system"), self.opening)
        if system and not self.has_system:
            raise ValueError("there is no system role")
        forms = {"system": "", "user": self.question, "assistant": self.answer}
        turns = (forms[m["role"]].format(m["content"], eos=eos) for m in conversation)
        return (system and system + self.after_opening) + "".join(turns)


PRESETS = {
    "vicuna": Preset(
        "USER: {} ASSISTANT:",
        " {}{eos}",
        "A chat between a curious user and an artificial intelligence assistant. "
        "The assistant gives helpful, detailed, and polite answers to the user's questions.",
        after_opening=" ",
    ),
    "mistral": Preset("[INST] {} [/INST]", " {}{eos}", has_system=False),
    "gemma": Preset(
        "<start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n", "{}<end_of_turn>\n", has_system=False
    ),
    "human-assistant": Preset("Human: {}\nAssistant:", " {}\n"),
    "user-assistant": Preset("User: {}\nAssistant:", " {}\n"),
    "user-bot": Preset("User: {}\nBot:", " {}\n"),
    "question-answer": Preset("Question: {} Answer:", " {}\n"),
}


def read_template(choice: str | None) -> Preset | str | None:
    """What `--chat-template` names: a preset, or a file's Jinja."""
    if choice is None:
        return None
    if choice.lower() in PRESETS:
        return PRESETS[choice.lower()]
    try:
        jinja = Path(choice).expanduser().read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise FrametalkError(f"Cannot read the chat template {choice}: save it as UTF-8.") from error
    except OSError as error:
        raise FrametalkError(
            f"The chat template {choice} is neither a readable file nor one of {', '.join(PRESETS)}."
        ) from error
    if not jinja.strip():
        raise FrametalkError(f"The chat template {choice} is empty.")
    return jinja


class ChatTemplate:
    """Templates differ in what they take. It tries each thing once, and reshapes conversations to suit."""

    def __init__(
        self,
        processor: Any,
        chosen: Preset | str | None,
        placeholders: Mapping[str, str],
        default: str = "user-assistant",
        after_placeholder: str = "\n",
    ) -> None:
        tokenizer = processor.tokenizer
        self._placeholders = {kind: text and text + after_placeholder for kind, text in placeholders.items()}
        source = chosen or processor.chat_template or tokenizer.chat_template
        self.notices: tuple[str, ...] = ()
        if not source:
            source = PRESETS[default]
            self.notices = (f"This model has no chat template, so {default} is used; see --chat-template.",)

        self._apply: Callable[[TemplateMessages], str]
        self._takes_parts = self._takes_system = self._takes_repeats = True
        if isinstance(source, Preset):
            self._apply = partial(source, eos=tokenizer.eos_token or "\n")
            self._takes_parts = self._takes_repeats = False
        else:
            jinja = source["default"] if isinstance(source, dict) else source
            options = {"tokenize": False, "add_generation_prompt": True}
            self._apply = partial(tokenizer.apply_chat_template, chat_template=jinja, **options)
            with_image = [{"role": "user", "content": [{"type": "image"}, _text(FIRST)]}]
            is_own = source is processor.chat_template
            self._takes_parts = self._writes(with_image, FIRST, "" if is_own else placeholders["image"])
            if is_own and self._takes_parts:
                self._apply = partial(processor.apply_chat_template, **options)  # it may have more than one
            self._takes_repeats = self._writes(_chat("user", "user"), FIRST, SECOND)
        self._takes_system = self._writes(_chat("system", "user"), FIRST, SECOND)

        # Whatever follows an answer is the sign that it is over.
        sample = self.render(_chat("user", "assistant", "user"))
        if THIRD not in sample:
            raise FrametalkError("The chat template leaves out the question.")
        between = sample.partition(SECOND)[2].partition(THIRD)[0]
        added = tokenizer.added_tokens_decoder.items()
        self.end_tokens = frozenset(
            index for index, token in added if token.special and between.lstrip().startswith(token.content)
        )
        self.stops = () if self.end_tokens else tuple(re.findall(r"^\s*\S+", between))

    def render(self, conversation: TemplateMessages) -> str:
        """Up to where the next answer begins."""
        if not self._takes_system:
            conversation = _merged([{**m, "role": m["role"].replace("system", "user")} for m in conversation])
        elif not self._takes_repeats:
            conversation = _merged(conversation)  # a stopped question has no answer
        if not self._takes_parts:
            conversation = [{**m, "content": "".join(map(self._written, m["content"]))} for m in conversation]
        try:
            return self._apply(conversation)
        except Exception as error:
            raise FrametalkError(
                f"The chat template cannot take this chat: {error_summary(error)}."
            ) from error

    def _written(self, part: dict[str, str]) -> str:
        return part["text"] if part["type"] == "text" else self._placeholders[part["type"]]

    def _writes(self, conversation: TemplateMessages, *texts: str) -> bool:
        with suppress(FrametalkError):
            rendered = self.render(conversation)
            return all(text in rendered for text in texts)
        return False


def _merged(conversation: TemplateMessages) -> TemplateMessages:
    """One message for each run of a role, with its files first."""
    merged = []
    for role, messages in groupby(conversation, key=lambda message: message["role"]):
        parts = [part for message in messages for part in message["content"]]
        text = "\n\n".join(part["text"] for part in parts if part["type"] == "text")
        merged.append({"role": role, "content": [*(p for p in parts if p["type"] != "text"), _text(text)]})
    return merged


def _chat(*roles: str) -> TemplateMessages:
    return [
        {"role": role, "content": [_text(text)]}
        for role, text in zip(roles, (FIRST, SECOND, THIRD), strict=False)
    ]


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
