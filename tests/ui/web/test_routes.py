import httpx
import pytest

from pipeline import Chat
from tests.support.files import CAT, SCENES


def visitor(url):
    client = httpx.Client(base_url=url)
    client.get("/")
    return client


def upload(client, path, **options):
    return client.post("/page/uploads", params={"name": path.name}, content=path.read_bytes(), **options)


def test_health_says_when_the_model_is_ready(serve, chat):
    loading = Chat()
    url = serve(loading)
    assert httpx.get(f"{url}/health").status_code == 503
    loading.load()
    assert httpx.get(f"{url}/health").status_code == 200


def test_an_upload_is_served_to_its_owner_and_nobody_else(url):
    owner, other = visitor(url), visitor(url)
    address = f"/page/uploads/{upload(owner, SCENES).json()['id']}"
    upload(other, SCENES)  # having the same bytes gives no right to the other's upload

    part = owner.get(address, headers={"Range": "bytes=0-99"})
    assert (part.status_code, part.headers["content-type"], part.content) == (
        206,
        "video/mp4",
        SCENES.read_bytes()[:100],
    )
    assert owner.get(f"{address}/thumbnail?time=2.5").headers["content-type"] == "image/jpeg"
    for client in (other, httpx.Client(base_url=url)):
        ends = ["/thumbnail", "/still", "/transcript", "/search?q=cat", "/preview?form=mp4", "/preview.mp4"]
        assert {client.get(address + end).status_code for end in ["", *ends]} == {404}
    assert other.post(f"{address}/cut").status_code == 404


def test_nobody_reads_anothers_subtitles_through_a_video_of_their_own(url):
    owner, other = visitor(url), visitor(url)
    text = b"1\n00:00:01,000 --> 00:00:02,000\nA secret.\n"
    subtitles = owner.post("/page/uploads?name=a.srt", content=text).json()["id"]
    for client, status in [(owner, 200), (other, 404)]:
        video = upload(client, SCENES).json()["id"]
        assert client.get(f"/page/uploads/{video}/transcript?subtitles={subtitles}").status_code == status


def test_an_unreadable_upload_is_a_400_with_the_error_message(url):
    response = visitor(url).post("/page/uploads?name=notes.mp4", content=b"<script>alert(1)</script>")
    assert response.status_code == 400
    assert response.json()["error"].startswith("Cannot read notes.mp4: it is a text file")


def test_gradios_own_file_routes_are_closed(url, chat):
    client = visitor(url)
    upload(client, CAT)
    (stored,) = chat.settings.home.glob("uploads/*")
    assert client.get(f"/gradio_api/file={stored}").status_code == 404
    assert client.post("/gradio_api/upload", files={"files": b"x"}).status_code == 404
    assert client.get("/gradio_api/info").json()["named_endpoints"] == {}


@pytest.mark.parametrize("site", ["cross-site", "same-site"])
def test_another_site_cannot_post(url, site):
    assert upload(visitor(url), CAT, headers={"Sec-Fetch-Site": site}).status_code == 403


def test_the_page_forbids_other_hosts_and_sends_no_analytics(url):
    response = httpx.get(url)
    assert response.headers["content-security-policy"].startswith("default-src 'self' data: blob:;")
    assert "HttpOnly" in response.headers["set-cookie"]
    assert httpx.get(f"{url}/config").json()["analytics_enabled"] is False
