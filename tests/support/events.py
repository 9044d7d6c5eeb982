import time

from pipeline import AnswerSettings, Done


def answer(chat, question, files=(), chat_id="chat", replacing=None, **settings):
    *_, done = chat.ask(
        question, files, chat_id=chat_id, replacing=replacing, settings=AnswerSettings(**settings)
    )
    assert isinstance(done, Done)
    return done


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
