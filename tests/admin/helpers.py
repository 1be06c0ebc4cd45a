"""Using the admin as a browser would."""

from html import unescape
from html.parser import HTMLParser

from django.contrib.admin.utils import quote
from django.utils.html import strip_tags

from tests.shortcuts import ADMIN


class Forms(HTMLParser):
    """What each form of a page would send if it were submitted as it stands, by its action."""

    def __init__(self, response):
        super().__init__()
        self.by_action, self._fields, self._open = {}, {}, None
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name = given.get("name")
        if tag == "form":
            self._fields = self.by_action.setdefault(given.get("action", ""), {})
        elif tag in ("select", "textarea"):
            self._open, self._fields[name] = (tag, name), ""
        elif tag == "option" and "selected" in given:
            self._fields[self._open[1]] = given["value"]
        elif (
            tag == "input"
            and name
            and ("checked" in given or given.get("type") not in ("submit", "checkbox"))
        ):
            self._fields[name] = given.get("value", "on" if "checked" in given else "")

    def handle_data(self, text):
        if self._open and self._open[0] == "textarea":
            self._fields[self._open[1]] += text

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self._open = None


def words(response):
    """The text of an admin page. An error or a redirect fails here, or it would satisfy any `not in`."""
    assert response.status_code == 200
    _, content = response.text.split('id="content-start"', 1)
    return " ".join(unescape(strip_tags(content)).split())


def submit(client, page, **changes):
    """Opens a page, changes some fields of its form, and sends it."""
    url = f"{ADMIN}/{page}"
    fields = Forms(client.get(url)).by_action[""] | changes
    return client.post(url, fields, follow=True)


def is_asking(response):
    return "Nothing has been saved yet" in response.text


def confirm(client, response):
    assert is_asking(response)
    return client.post(response.wsgi_request.get_full_path(), Forms(response).by_action[""], follow=True)


def customer_url(subject_id, action="change"):
    return f"{ADMIN}/customer/{quote(subject_id)}/{action}/"


def history_of(client, subject_id, query=""):
    return words(client.get(customer_url(subject_id, "history") + query))


def press(client, subject_id, action, **fields):
    return words(client.post(customer_url(subject_id, action), fields, follow=True))
