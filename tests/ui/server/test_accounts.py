import time

from ui.server.accounts import SESSION_SECONDS, Accounts
from ui.server.policy import Policy


def test_a_session_is_for_one_account_and_expires(tmp_path, monkeypatch):
    accounts = Accounts(Policy(auth=("é.a:same", "b:same")), tmp_path)
    session = accounts.sign_in("é.a", "same")
    assert accounts.user_of(session) == "é.a"
    signature = session.partition(".")[2]
    forgeries = [f"{b'b'.hex()}.{signature}", session[:-4], "", "62", "62.é.\udc80"]
    assert [accounts.user_of(forged) for forged in forgeries] == [None] * 5

    later = time.time() + SESSION_SECONDS + 2
    monkeypatch.setattr(time, "time", lambda: later)
    assert accounts.user_of(session) is None


def test_a_session_from_an_earlier_version_works_until_it_signs_out(tmp_path):
    accounts = Accounts(Policy(auth=("a:password",)), tmp_path)
    session = accounts._signer("a").sign(b"a".hex()).decode()  # it has no random part
    assert accounts.user_of(session) == "a"
    accounts.sign_out(session)
    assert accounts.user_of(session) is None
