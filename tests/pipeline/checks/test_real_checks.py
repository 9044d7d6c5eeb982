"""SmolVLM2-256M says no to every check, whatever the frame shows."""

from tests.support.files import SCENES


def test_a_checkpoint_that_cannot_check_does_not_report_things_as_absent(chat_with, real_model):
    chat = chat_with(real_model)
    (findings,) = chat.find("a cat", [SCENES])
    assert findings.frames_checked == 0 and "cannot check frames" in findings.notices[0]
    showing, *_ = chat.ask("Is there a cat in the video?", [SCENES], chat_id="chat")
    assert showing.answered_by == "model"
