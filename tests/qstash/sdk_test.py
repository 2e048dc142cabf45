"""Drives every messaging method of the qstash package. `sdks.rs` starts the system, and names it in variables."""

import asyncio
import base64
import hashlib
import json
import os
import threading
import time
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from qstash import AsyncQStash, QStash, Receiver
from qstash.errors import QStashError, SignatureError
from qstash.log import LogState
from qstash.schedule import ScheduleState

assert os.environ["QSTASH_URL"].startswith("http://127.")


class App(BaseHTTPRequestHandler):
    """Verifies every request. A path that starts with /fail gets a 500."""

    receiver = Receiver(os.environ["QSTASH_CURRENT_SIGNING_KEY"], os.environ["QSTASH_NEXT_SIGNING_KEY"])
    requests = []
    faults = []

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        try:
            App.receiver.verify(signature=self.headers["Upstash-Signature"], body=self.body, url=BASE + self.path)
        except SignatureError as error:
            App.faults.append(f"{self.path}: {error}")
        App.requests.append(self)
        self.send_response(500 if self.path.startswith("/fail") else 200)
        self.send_header("Content-Length", "8")
        self.end_headers()
        self.wfile.write(b"answered")

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), App)
threading.Thread(target=server.serve_forever, daemon=True).start()
BASE = f"http://127.0.0.1:{server.server_port}"


def eventually(probe):
    deadline = time.monotonic() + 60
    while not (found := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found


def gets(start, count=1):
    def probe():
        found = [request for request in App.requests if request.path.startswith(start)]
        return len(found) >= count and found

    return eventually(probe)


class Awaited:
    """Makes the async client look like the blocking one, so that the same tests drive both."""

    loop = asyncio.new_event_loop()

    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return Awaited(getattr(self.inner, name))

    def __call__(self, *arguments, **options):
        return self.loop.run_until_complete(self.inner(*arguments, **options))


class Blocking(unittest.TestCase):
    client = QStash(os.environ["QSTASH_TOKEN"])

    def tearDown(self):
        self.assertEqual(App.faults, [])

    def assert_has(self, found, **expected):
        self.assertEqual({name: getattr(found, name) for name in expected}, expected)

    def later(self, **options):
        return self.client.message.publish(url=f"{BASE}/later", delay="1h", **options)

    def logged(self, count=1, **wanted):
        return eventually(lambda: len(logs := self.client.log.list(filter=wanted).logs) >= count and logs)

    def test_a_message_is_delivered_and_logged(self):
        sent = self.client.message.publish_json(
            url=f"{BASE}/plain?a=1", body={"a": "é"}, method="GET", headers={"X-Own": "1"}, label="one", timeout=9
        )
        [request] = gets("/plain")
        self.assertEqual((request.command, json.loads(request.body)), ("GET", {"a": "é"}))
        self.assertEqual((request.headers["X-Own"], request.headers["Upstash-Message-Id"]), ("1", sent.message_id))
        [entry] = self.logged(message_id=sent.message_id, state=LogState.DELIVERED, label="one")
        self.assert_has(entry, url=f"{BASE}/plain?a=1", method="GET", max_retries=3, timeout=9000, response_status=200)
        self.assertEqual(base64.b64decode(entry.body_base64).decode(), request.body)
        first = self.client.log.list(count=2, filter={"message_ids": [sent.message_id]})
        rest = self.client.log.list(cursor=first.cursor, filter={"from_time": 1, "url": f"{BASE}/plain?a=1"})
        self.assertEqual([entry.state.value for entry in first.logs + rest.logs], ["DELIVERED", "ACTIVE", "CREATED"])

    def test_a_failure_is_retried_reported_and_kept(self):
        sent = self.client.message.publish(
            url=f"{BASE}/fail/retried",
            body=b"hello",
            retries=1,
            retry_delay="50",
            callback=f"{BASE}/each",
            callback_headers={"X-Own": "each", "Upstash-Callback-Forward-X-Other": "too"},
            failure_callback=f"{BASE}/last",
            failure_callback_headers={"X-Own": "last"},
        )
        [last], each = gets("/last"), gets("/each", 2)
        self.assertEqual([each[0].headers["X-Own"], each[0].headers["X-Other"]], ["each", "too"])
        self.assertEqual((last.headers["X-Own"], json.loads(last.body)["status"]), ("last", 500))
        letter = self.client.dlq.get(json.loads(last.body)["dlqId"])
        self.assert_has(letter, message_id=sent.message_id, body="hello", response_status=500, response_body="answered")
        self.assert_has(letter, failure_callback_headers={"X-Own": ["last"]}, retry_delay_expression="50")
        error = self.logged(2, message_id=sent.message_id, state=LogState.ERROR)[0]
        self.assert_has(error, response_status=500, retry_delay_expression="50", callback=f"{BASE}/each")
        self.client.dlq.delete(letter.dlq_id)
        self.assertRaises(QStashError, self.client.dlq.get, letter.dlq_id)

    def test_dead_letters_without_a_response_are_listed_and_deleted_by_id(self):
        dlq = self.client.dlq
        ids = [self.client.message.publish(url="http://127.0.0.1:1/", retries=0, label="dead") for _ in range(3)]
        eventually(lambda: len(dlq.list(filter={"label": "dead", "caller_ip": "127.0.0.1"}).messages) == 3)
        first = dlq.list(count=2)
        self.assertEqual([letter.response_status for letter in first.messages], [0, 0])
        self.assertEqual(len(dlq.list(cursor=first.cursor).messages), 1)
        self.assertEqual(len(dlq.list(filter={"message_id": ids[0].message_id}).messages), 1)
        self.assertEqual(dlq.delete_many([]), 0)
        self.assertEqual(dlq.delete_many([letter.dlq_id for letter in first.messages]), 2)
        self.assertEqual(dlq.delete_many([sent.message_id for sent in ids]), 1)

    def test_messages_are_read_deduplicated_and_cancelled(self):
        message, not_before = self.client.message, int(time.time()) + 7200
        binary = self.later(body=b"\xff", not_before=not_before, flow_control={"key": "k", "rate": 2, "period": 5})
        shown = message.get(binary.message_id)
        self.assert_has(shown, body=None, body_base64="/w==", not_before=not_before * 1000, caller_ip="127.0.0.1")
        self.assert_has(shown.flow_control, key="k", parallelism=None, rate=2, period=5)
        hidden = self.later(body="private", redact={"body": True, "header": True}, headers={"X-Own": "private"})
        digest = f"REDACTED:{hashlib.sha256(b'private').hexdigest()}"
        self.assert_has(message.get(hidden.message_id), body=digest, headers={"X-Own": [digest]}, flow_control=None)
        for options in [{"deduplication_id": "d"}, {"content_based_deduplication": True}]:
            first = self.later(**options)
            self.assert_has(self.later(**options), message_id=first.message_id, deduplicated=True)
        self.assertFalse(self.later(content_based_deduplication=False).deduplicated)

        message.cancel(binary.message_id)
        self.assertRaises(QStashError, message.cancel, binary.message_id)
        self.assertRaises(QStashError, message.cancel, "")
        self.assertEqual(message.cancel_many([]), 0)
        self.assertEqual(message.cancel_many([hidden.message_id, "msg_unknown"]), 1)
        self.assertEqual(message.cancel_all(), 3)
        self.logged(message_id=hidden.message_id, state=LogState.CANCELED)

    def test_url_groups_and_batches(self):
        groups, message = self.client.url_group, self.client.message
        endpoints = [{"url": f"{BASE}/group/{name}", "name": name} for name in "abc"]
        groups.upsert_endpoints("group", endpoints)
        groups.upsert_endpoints("group", endpoints[1:2])
        groups.remove_endpoints("group", [{"name": "c"}])
        self.assertEqual([endpoint.name for endpoint in groups.get("group").endpoints], ["a", "b"])
        self.assertEqual([group.name for group in groups.list()], ["group"])
        copies = message.publish(url_group="group", body="all")
        self.assertEqual([copy.url for copy in copies], [endpoint["url"] for endpoint in endpoints[:2]])
        one, many = message.batch([{"url": f"{BASE}/batch"}, {"url_group": "group", "body": "x"}])
        self.assertEqual((one.deduplicated, len(many)), (False, 2))
        message.batch_json([{"url": f"{BASE}/batch", "body": {"n": 1}, "queue": "batched"}])
        self.assertEqual(sorted(request.body for request in gets("/batch", 2)), ["", '{"n": 1}'])
        self.assertEqual(len(message.enqueue(queue="batched", url_group="group")), 2)
        gets("/group", 6)
        groups.delete("group")
        self.assertRaises(QStashError, groups.get, "group")
        self.client.queue.delete("batched")

    def test_a_queue_keeps_its_order(self):
        queue, message = self.client.queue, self.client.message
        message.enqueue(queue="q", url=f"{BASE}/queued", body="0")
        gets("/queued")
        queue.pause("q")
        for number in range(1, 6):
            message.enqueue_json(queue="q", url=f"{BASE}/queued", body=number)
        eventually(lambda: queue.get("q").lag == 5)
        self.assert_has(queue.get("q"), name="q", parallelism=1, paused=True)
        queue.resume("q")
        self.assertEqual([request.body for request in gets("/queued", 6)], list("012345"))
        self.logged(6, queue="q", state=LogState.DELIVERED)
        queue.upsert("q", parallelism=4)
        self.assertEqual([(found.name, found.parallelism) for found in queue.list()], [("q", 4)])
        queue.delete("q")
        self.assertEqual(queue.list(), [])

    def test_flow_control(self):
        flow, limits = self.client.flow_control, {"key": "f", "parallelism": 5, "rate": 1, "period": "1h"}
        flow.pause("f")
        for _ in range(3):
            self.client.message.publish(url=f"{BASE}/flow", flow_control=limits)
        self.assert_has(flow.get("f"), wait_list_size=3, parallelism_max=5, rate_max=1, is_paused=True)
        flow.resume("f")
        gets("/flow")
        self.assert_has(flow.get("f"), rate_count=1, rate_period=3600)
        flow.reset_rate("f")
        gets("/flow", 2)
        flow.pin("f", {"parallelism": 1, "rate": 9})
        gets("/flow", 3)
        self.assert_has(flow.get("f"), parallelism_max=1, rate_max=9, rate_period=3600, is_pinned_rate=True)
        flow.unpin("f", {"parallelism": True, "rate": False})
        self.assert_has(flow.get("f"), is_pinned_parallelism=False, is_pinned_rate=True)
        eventually(lambda: flow.get_global_parallelism().parallelism_count == 0)

    def test_schedules(self):
        schedule, url = self.client.schedule, f"{BASE}/fail/tick"
        made = schedule.create(destination=url, cron="0 0 29 2 *", body="b", delay=60, timeout=5, schedule_id="mine")
        self.assert_has(schedule.get(made), schedule_id="mine", destination=url, body="b", delay=60, timeout=5)
        self.assert_has(schedule.get(made), last_schedule_states=None, retries=3, paused=False)
        schedule.create_json(destination=url, cron="* * * * * *", body=[1], retries=0, schedule_id="mine")
        self.assertEqual(gets("/fail/tick")[0].body, "[1]")
        eventually(lambda: ScheduleState.FAIL in schedule.get("mine").last_schedule_states.values())
        schedule.pause("mine")
        self.assertEqual([(found.schedule_id, found.paused) for found in schedule.list()], [("mine", True)])
        schedule.resume("mine")
        self.assertIsNotNone(schedule.get("mine").next_schedule_time)
        schedule.delete("mine")
        self.assertEqual(schedule.list(), [])
        self.assertEqual(self.client.dlq.list(filter={"schedule_id": "mine"}).messages[0].schedule_id, "mine")

    def test_signing_keys_rotate(self):
        old, new = self.client.signing_key.get(), self.client.signing_key.rotate()
        self.assertEqual((old.current, new.current), (os.environ["QSTASH_CURRENT_SIGNING_KEY"], old.next))
        for count in [2, 4]:
            self.client.message.publish(url=f"{BASE}/rotated", body="b", callback=f"{BASE}/rotated/callback")
            request = gets("/rotated", count)[0]
            App.receiver = Receiver(new.current, new.next)
        with self.assertRaises(SignatureError):
            Receiver(old.current, old.current).verify(signature=request.headers["Upstash-Signature"], body="b")


class Async(Blocking):
    client = Awaited(AsyncQStash(os.environ["QSTASH_TOKEN"]))


if __name__ == "__main__":
    unittest.main()
