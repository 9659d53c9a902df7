"""What a notification block is sent."""

import json
from types import SimpleNamespace

import pytest

QUOTED = "such as '<!channel>', '<a href=\"http://h.test\">x</a>'"


@pytest.fixture
def sent(cpu_project, monkeypatch):
    """Gives the body of the request that a block makes, which goes nowhere."""
    from prefect.client.schemas.objects import FlowRun
    from prefect.states import Failed

    from spillflow.flows import notify

    def sent(block):
        bodies = []

        def post(*_, data, **__):
            bodies.append(json.loads(data))
            return SimpleNamespace(status_code=200, content=b"ok", text="ok", headers={})

        monkeypatch.setattr("requests.Session.request", post)
        monkeypatch.setattr(notify, "_load_block", lambda slug: block)
        cpu_project.configure(notify="any/alerts")
        run = FlowRun(flow_id="0" * 32, name="run", parameters={"config": str(cpu_project.file)})
        notify.notify_of_failure(None, run, Failed(message=QUOTED))
        (body,) = bodies
        return body

    return sent


def test_values_are_no_mentions_in_slack_and_no_html_in_an_email(sent):
    from prefect.blocks.notifications import SendgridEmail, SlackWebhook

    slack = sent(SlackWebhook(url="https://hooks.slack.com/services/T0/B0/C0"))
    assert "&lt;!channel&gt;" in slack["attachments"][0]["text"]
    assert "<" not in slack["attachments"][0]["text"]
    email = sent(SendgridEmail(api_key="key", sender_email="a@h.test", to_emails=["b@h.test"]))
    assert "&lt;a" in email["content"][0]["value"]
    assert "<a" not in email["content"][0]["value"]
