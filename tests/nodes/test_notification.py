"""The notification nodes."""

import pytest

from tests.support.flows import ask, flow, notify
from tests.support.machine import Machine, validate

VALUE = {"name": "<a>_b"}


def sent(node):
    machine = Machine(flow(node, ask("after"), extra=[ask("mend", next="end")]), VALUE)
    assert machine.nodes == ["after"]
    [(node_id, payload)] = machine.seen("notification")
    assert node_id == "tell"
    return payload


@pytest.mark.parametrize(
    ("format", "message"),
    [("plain", "*<b>* <a>_b"), ("markdown", r"*<b>* \<a\>\_b"), ("html", "*<b>* &lt;a&gt;_b")],
)
def test_data_is_escaped_for_the_format_and_authored_text_is_not(format, message):
    node = notify(message="*<b>* {{name}}", format=format, connections={"error": "mend"})
    assert sent(node) == {"message": message, "workflow": "flow", "format": format}


def test_a_telegram_notification_hands_its_options_to_the_backend():
    markup = {"inline_keyboard": [[{"text": "Go", "callback_data": "go"}]]}
    options = {"chatId": "@{{name}}", "parseMode": "HTML", "disableNotification": True, "replyMarkup": markup}
    assert sent(notify(message="{{name}}", type="telegram-notification", timeout=5000, **options)) == {
        "message": "<a>_b",
        "workflow": "flow",
        "channel": "telegram",
        "format": "html",
        "silent": True,
        "reply_markup": markup,
        "chat_id": "@<a>_b",
    }


def test_an_attachments_data_is_rendered_and_never_escaped():
    file = {"kind": "document", "encoding": "base64", "data": "{{name}}", "filename": "a.txt", "mimeType": "text/plain"}
    attached = sent(notify(format="html", attachment=file))["attachment"]
    assert attached == {"kind": "document", "filename": "a.txt", "mime_type": "text/plain", "data": "<a>_b"}


def test_later_nodes_can_read_that_it_was_sent():
    nodes = notify("old", type="telegram-notification"), notify("new")
    machine = Machine(flow(*nodes, ask(directive="{{old.telegramNotificationSent}} {{new.userNotificationStatus}}")))
    assert machine.directives == ["true delivered"]


def test_a_message_that_renders_too_large_is_an_error_and_is_not_sent():
    machine = Machine(flow(notify(message="{{big}}")), {"big": "x" * 300_000})
    assert (machine.failure.name, machine.seen("notification")) == ("TemplateError", [])


@pytest.mark.parametrize(("length", "valid"), [(0, False), (4096, True), (4097, False)])
def test_a_message_has_1_to_4096_characters(length, valid):
    assert validate(flow(notify(message="я" * length))).valid == valid
