"""Builds reference inputs with transformers' own processor, and records a decoder's logits."""

from transformers.video_utils import VideoMetadata

from pipeline.engine.prompt import VisualSpan


def reference_inputs(processor, messages, read):
    """Return (the token ids, the pixels of every tile and frame in the prompt's order)."""
    conversation, images, videos, metadata, pixels = [], [], [], [], []
    for message in messages:
        parts = [{"type": shown.upload.info.kind} for shown in message.media]
        conversation.append(
            {"role": message.role, "content": [*parts, {"type": "text", "text": message.text}]}
        )
        for shown in message.media:
            # Process each file alone: given images and videos, the processor returns only video pixels.
            if shown.times:
                videos.append([read(shown, index) for index in range(len(shown.times))])
                indices = [round(time * 1000) for time in shown.times]
                duration = shown.upload.info.duration
                metadata.append(
                    VideoMetadata(len(indices), fps=1000, duration=duration, frames_indices=indices)
                )
                inputs = processor.video_processor(videos[-1:], do_sample_frames=False, return_tensors="pt")
            else:
                images.append(read(shown, 0))
                inputs = processor.image_processor(images[-1:], return_tensors="pt")
            pixels += inputs["pixel_values"][0]
    text = processor.apply_chat_template(conversation, add_generation_prompt=True)
    media = {"images": [images]} if images else {}
    if videos:
        media |= {"videos": [videos], "video_metadata": metadata, "do_sample_frames": False}
    return processor(text=text, return_tensors="pt", **media)["input_ids"][0].tolist(), pixels


def token_ids(prompt, image_token):
    return [
        token
        for segment in prompt.segments
        for token in ([image_token] * segment.length if isinstance(segment, VisualSpan) else segment)
    ]


class Spy:
    """Wraps a decoder and records the logits of every step."""

    def __init__(self, decoder):
        self._decoder = decoder
        self.steps = []

    def __getattr__(self, name):
        return getattr(self._decoder, name)

    def step(self, rows):
        logits = self._decoder.step(rows)
        self.steps.append(
            [(row.past + len(row.embeddings), last) for row, last in zip(rows, logits, strict=True)]
        )
        return logits

    def logits(self, done):
        """Return the logits that each of the answer's tokens was sampled from."""
        by_length = dict(entry for step in self.steps for entry in step)
        return [by_length[done.prompt_tokens + index] for index in range(len(done.token_ids))]

    def take(self, done):
        """Return the answer's logits, and clear the recorded steps."""
        logits, self.steps = self.logits(done), []
        return logits
