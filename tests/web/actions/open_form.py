"""A form that one operator has opened, and may send at any later time."""

import html

from tests.web.site import hidden_fields, words

RETRY = {"state": "NOT_STARTED", "resume": "on"}


class OpenForm:
    def __init__(self, site, address):
        self.client, self.path = site.signed_in(), address.split("?")[0]
        self._show(self.client.get(address), 200)

    def send(self, fields=(), status=303):
        """Return the words of the page that follows. One that has come back can be sent again."""
        response = self.client.post(self.path, data=self.hidden | dict(fields))
        if status == response.status_code == 303:
            return html.unescape(words(self.client.get(response.location).text))
        self._show(response, status)
        return self.words

    def _show(self, response, status):
        self.html, self.words = response.text, html.unescape(words(response.text))
        assert response.status_code == status, self.words
        self.hidden = hidden_fields(self.html)
