from playwright.sync_api import expect


class Tab:
    """A browser tab that drives the chat page as a user would."""

    def __init__(self, context, url):
        self.page = page = context.new_page()
        self.box = page.get_by_role("textbox", name="Question")
        self.questions = page.locator(".bubble")
        self.answers = page.locator(".saved .answer")
        self.figures = page.locator(".saved .figures")
        self.streaming = page.locator(".live .answer")
        self.frames = page.locator("#filmstrip button")
        self.status = page.locator("#file-status")
        self.attached = page.locator("#tray b")
        self.problem = page.locator("#problem")
        self.chats = page.locator("#chats .title")
        page.goto(url)
        self.wait_until_started()

    def wait_until_started(self):
        self.page.wait_for_selector("#app.started")

    def reload(self):
        self.page.reload()
        self.wait_until_started()

    def attach(self, *paths):
        with self.page.expect_file_chooser() as chooser:
            self.press("Attach files")
        chooser.value.set_files(paths)

    def send(self, text):
        self.box.fill(text)
        self.box.press("Enter")
        expect(self.box).to_have_value("")

    def ask(self, text):
        before = self.answers.count()
        self.send(text)
        expect(self.answers).to_have_count(before + 1, timeout=90_000)

    def ramble(self):
        self.send("ramble")
        expect(self.streaming).to_contain_text("and on")

    def press(self, name, index=-1):
        # Hold the button as long as a person would, so that a redraw or a move that loses clicks is caught.
        self.page.get_by_role("button", name=name, exact=True).nth(index).click(delay=150)

    def more(self, item, index=-1):
        self.press("More", index)
        self.press(item)

    def beside(self):
        """Open the same chat in another tab of the same browser."""
        return Tab(self.page.context, self.page.url)

    def open(self, title):
        self.chats.get_by_text(title).click()

    def choose(self, title, item):
        self.press(f"Options for {title}")
        self.page.locator(".menu:popover-open").get_by_text(item).click()
