"""A made-up issue tracker on this machine. A POST to it lets a day go by."""

import json
import random
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

PAGE_SIZE = 100
PARTS = ["export", "login", "search", "invoice", "upload"]
FAULTS = ["is slow", "fails on Mondays", "shows the wrong total", "ignores accents"]
LABELS = ["bug", "docs", "needs review", "urgent"]


class Tracker(HTTPServer):
    def __init__(self, port=8321):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/issues"
        self.random = random.Random(1)
        self.clock = datetime(2031, 1, 1, tzinfo=UTC)
        self.issues = []
        for _ in range(500):
            self.open_issue()

    def open_issue(self):
        title = f"The {self.random.choice(PARTS)} page {self.random.choice(FAULTS)}"
        self.issues.append({"id": len(self.issues) + 1, "title": title})
        self.update(self.issues[-1], "open")

    def update(self, issue, state):
        self.clock += timedelta(hours=3)
        issue["state"] = state
        issue["labels"] = [{"name": name} for name in self.random.sample(LABELS, 2)]
        issue["updated_at"] = self.clock.strftime("%Y-%m-%dT%H:%M:%SZ")

    def pass_a_day(self):
        for issue in self.random.sample(self.issues, 3):
            self.update(issue, "closed")
        for _ in range(5):
            self.open_issue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        since, page = query.get("since", ""), int(query.get("page", 1))
        found = [issue for issue in self.server.issues if issue["updated_at"] >= since]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        if len(found) > page * PAGE_SIZE:
            link = f"{self.server.url}?{urlencode(query | {'page': page + 1})}"
            self.send_header("Link", f'<{link}>; rel="next"')
        self.end_headers()
        self.wfile.write(json.dumps(found[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]).encode())

    def do_POST(self):
        self.server.pass_a_day()
        self.send_response(204)
        self.end_headers()


if __name__ == "__main__":
    tracker = Tracker()
    print(f"Serving {tracker.url}")
    tracker.serve_forever()
